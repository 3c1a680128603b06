package consumer

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/position"
)

// batch is records of one topic, from one or more of its partitions.
type batch struct {
	stream  position.Stream
	records []*kgo.Record
	cursors []*cursor
	// advances, and the timestamps of the records that they end at, run parallel to cursors.
	advances []position.Advance
	reached  []time.Time
	// previous is the unfinished batch of the same partitions, if there was one.
	previous *batch
	began    time.Time

	marked     chan struct{}
	markedOnce sync.Once
	// err is set before done is closed.
	err  error
	done chan struct{}
}

// store is the life of a batch. Decoding and marking overlap with the write of
// the previous batch; marks and writes keep the order of the partitions.
func (c *Consumer) store(ctx context.Context, b *batch) error {
	var loads []*load
	for _, r := range c.routesOf(b.stream.Topic) {
		l := r.newLoad(b.stream, b.records, b.advances)
		defer l.close()
		if err := l.decode(ctx); err != nil {
			return err
		}
		loads = append(loads, l)
	}

	if b.previous != nil {
		<-b.previous.marked
	}
	for _, l := range loads {
		l.mark(ctx)
	}
	b.doneMarking()

	if err := b.awaitPrevious(); err != nil {
		return err
	}
	for _, l := range loads {
		if err := l.write(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) doneMarking() { b.markedOnce.Do(func() { close(b.marked) }) }

func (b *batch) awaitPrevious() error {
	if b.previous == nil {
		return nil
	}
	<-b.previous.done
	return b.previous.err
}
