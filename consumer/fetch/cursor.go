package fetch

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/position"
)

// NoEnd is the end of a cursor that follows its partition for good.
const NoEnd = math.MaxInt64

// Cursor is one unbroken reading of a partition, from a checkpoint until it is
// stopped. Reading on takes a new cursor, so records fetched for an old
// position can never be mistaken for those of the new one.
type Cursor struct {
	*Flow
	Start position.Checkpoint
	// Stands is where each of the flow's tables stood when the cursor was made. It is nil if all stood at Start.
	Stands []position.Position
	// End is the offset at which the cursor has nothing more to read.
	End int64
	// notify is called, with the queue's lock held, when the cursor advances or stops.
	notify func(stopped bool)

	// The rest is guarded by the queue's lock.
	CursorState
	waiting []*kgo.Record
	// waitingBytes is the waiting records' payload, and waitingSince when the first came.
	waitingBytes int
	waitingSince time.Time
	// taken is the position after the last record that went into a batch.
	taken position.Position
	// last is the newest of the cursor's unfinished batches.
	last *Batch
	// ended is set when no more records will come, and endedBy if an error is why.
	ended   bool
	endedBy error
}

// CursorState is a cursor's progress at one moment.
type CursorState struct {
	// Stored is the position that Postgres has committed.
	Stored position.Position
	// Unfinished counts batches, and unread is true while records wait for one.
	Unfinished int
	unread     bool
	// Reached is the timestamp of a record next to the stored position.
	Reached time.Time
	// LogEnd is the partition's last stable offset, as of the last fetch.
	LogEnd int64
	// Stopped is set for good; cause is nil unless a failure did it.
	Stopped bool
	Cause   error
}

// Idle reports whether all that was fetched is stored.
func (s CursorState) Idle() bool { return s.Unfinished == 0 && !s.unread }

// NewCursor returns a cursor for Pipeline.Start. It calls notify, which must not block, when it advances or stops.
func NewCursor(flow *Flow, start position.Checkpoint, end int64, notify func(stopped bool)) *Cursor {
	return &Cursor{
		Flow: flow, Start: start, End: end, notify: notify,
		CursorState: CursorState{Stored: start.Position}, taken: start.Position,
	}
}

// CheckpointAt returns the checkpoint of a position in the cursor's origin.
func (c *Cursor) CheckpointAt(at position.Position) position.Checkpoint {
	checkpoint := c.Start
	checkpoint.Position = at
	return checkpoint
}

func (c *Cursor) partition() TopicPartition { return TopicPartition{c.Stream.Topic, c.Start.Partition} }
