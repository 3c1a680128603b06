package consumer

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/position"
)

// noEnd is the end of a cursor that follows its partition for good.
const noEnd = math.MaxInt64

// cursor is one unbroken reading of a partition, from a checkpoint until it is
// stopped. Reading on takes a new cursor, so records fetched for an old
// position can never be mistaken for those of the new one.
type cursor struct {
	stream position.Stream
	start  position.Checkpoint
	// end is the offset at which the cursor has nothing more to read.
	end int64
	// notify is called, with the queue's lock held, when the cursor advances or stops.
	notify func(stopped bool)

	// The rest is guarded by the queue's lock.
	cursorState
	waiting []*kgo.Record
	// waitingBytes is the waiting records' payload, and waitingSince when the first came.
	waitingBytes int
	waitingSince time.Time
	// taken is the position after the last record that went into a batch.
	taken position.Position
	// last is the newest of the cursor's unfinished batches.
	last *batch
	// ended is set when no more records will come, and endedBy if an error is why.
	ended   bool
	endedBy error
}

// cursorState is a cursor's progress at one moment.
type cursorState struct {
	// stored is the position that Postgres has committed.
	stored position.Position
	// unfinished counts batches, and unread is true while records wait for one.
	unfinished int
	unread     bool
	// reached is the timestamp of a record next to the stored position.
	reached time.Time
	// logEnd is the partition's last stable offset, as of the last fetch.
	logEnd int64
	// stopped is set for good; cause is nil unless a failure did it.
	stopped bool
	cause   error
}

func (s cursorState) idle() bool { return s.unfinished == 0 && !s.unread }

func newCursor(stream position.Stream, start position.Checkpoint, end int64, notify func(stopped bool)) *cursor {
	return &cursor{
		stream: stream, start: start, end: end, notify: notify,
		cursorState: cursorState{stored: start.Position}, taken: start.Position,
	}
}

func (c *cursor) checkpointAt(position position.Position) position.Checkpoint {
	checkpoint := c.start
	checkpoint.Position = position
	return checkpoint
}

// recordOverhead is what a fetched record costs beyond its payload.
const recordOverhead = 200

func payloadSize(r *kgo.Record) int {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value) + 40
	}
	return size
}
