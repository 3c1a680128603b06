package fetch

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/position"
)

// Batch is records of one topic, from one or more of its partitions.
//
// Its flow's Process decodes it at once, marks it between AwaitTurnToMark and
// DoneMarking if it marks at all, and writes it after AwaitPrevious.
type Batch struct {
	*Flow
	// Records are in the order of Cursors, and of their offsets.
	Records []*kgo.Record
	Cursors []*Cursor
	// Advances, and the timestamps of the records that they end at, run parallel to Cursors.
	Advances []position.Advance
	reached  []time.Time

	queue *queue
	// previous is the unfinished batch of the same partitions, if there was one.
	previous *Batch
	began    time.Time
	done     chan struct{}

	// The rest is guarded by the queue's lock.
	stage stage
	slot  slot
	// granted is when the batch got its writer.
	granted time.Time
	// ranLong is set by clock, once the batch has taken too long to decode or to write.
	ranLong bool
	clock   *time.Timer
	err     error
}

// stage is how far a batch has come.
type stage int

const (
	decoding stage = iota
	marking
	awaitingWriter
	writing
	finished
)

// AwaitTurnToMark returns once the previous batch of the same partitions has been marked.
func (b *Batch) AwaitTurnToMark() {
	q := b.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.writers.mayMark(b) {
		q.progress.Wait()
	}
	b.stage = max(b.stage, marking)
}

// DoneMarking lets the next batch of the same partitions be marked.
func (b *Batch) DoneMarking() {
	q := b.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.writers.enqueue(b)
	q.advance()
}

// AwaitPrevious returns the error of the previous batch of the same partitions,
// once that has ended. If there is none, it returns when the batch has a writer.
func (b *Batch) AwaitPrevious() error {
	b.DoneMarking()
	q := b.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for b.stage < writing && b.previousErr() == nil {
		q.progress.Wait()
	}
	return b.previousErr()
}

func (b *Batch) previousErr() error {
	if b.previous == nil {
		return nil
	}
	return b.previous.err
}

// mayWrite reports whether all that comes before the batch in its partitions is stored.
func (b *Batch) mayWrite() bool {
	return b.previous == nil || b.previous.stage == finished && b.previous.err == nil
}
