package fetch

import (
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/position"
)

// Batch is records of one topic, from one or more of its partitions.
type Batch struct {
	*Flow
	// Records are in the order of Cursors, and of their offsets.
	Records []*kgo.Record
	Cursors []*Cursor
	// Advances, and the timestamps of the records that they end at, run parallel to Cursors.
	Advances []position.Advance
	reached  []time.Time
	// previous is the unfinished batch of the same partitions, if there was one.
	previous *Batch
	began    time.Time

	marked     chan struct{}
	markedOnce sync.Once
	// err is set before done is closed.
	err  error
	done chan struct{}
}

// AwaitTurnToMark returns once the previous batch of the same partitions has been marked.
func (b *Batch) AwaitTurnToMark() {
	if b.previous != nil {
		<-b.previous.marked
	}
}

// DoneMarking lets the next batch of the same partitions be marked.
func (b *Batch) DoneMarking() { b.markedOnce.Do(func() { close(b.marked) }) }

// AwaitPrevious returns once the previous batch of the same partitions has ended, with its error.
func (b *Batch) AwaitPrevious() error {
	if b.previous == nil {
		return nil
	}
	<-b.previous.done
	return b.previous.err
}
