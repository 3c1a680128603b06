package consumer

import (
	"context"
	"sync"
	"time"
)

// drainTimeout is how long the batches in hand get to finish when the process
// stops. It fits in the 30 seconds that Kubernetes allows by default.
const drainTimeout = 20 * time.Second

// pipeline fetches for its cursors, and hands their batches to a function, several at a time.
type pipeline struct {
	*queue
	*fetcher
	// drain stops fetching, finishes the batches in hand and returns.
	drain func()
}

func (c *Consumer) startPipeline(ctx context.Context, process func(context.Context, *batch) error) (*pipeline, error) {
	q := newQueue(c.cfg.Batch, c.columnsOf)
	f, err := newFetcher(c.kafka, c.cfg.Limits, q)
	if err != nil {
		return nil, err
	}
	// The batches in hand outlive the signal that ends ctx.
	writeCtx, abandon := context.WithCancel(context.WithoutCancel(ctx))
	fetchCtx, stopFetching := context.WithCancel(writeCtx)
	var running sync.WaitGroup
	running.Go(func() { f.run(fetchCtx, c.newTask("the fetch loop", 0)) })
	for range c.cfg.Postgres.Writers {
		running.Go(func() {
			for b := q.take(); b != nil; b = q.take() {
				work := c.newTask("a batch of topic "+b.stream.Topic, len(c.routesOf(b.stream.Topic)))
				work.begin()
				q.finish(b, process(writeCtx, b))
				work.end()
			}
		})
	}
	return &pipeline{queue: q, fetcher: f, drain: func() {
		defer abandon()
		defer time.AfterFunc(drainTimeout, abandon).Stop()
		q.close()
		stopFetching()
		running.Wait()
		f.client.Close()
	}}, nil
}

// columnsOf counts the columns of the tables that a topic goes to.
func (c *Consumer) columnsOf(topic string) (n int) {
	for _, r := range c.routesOf(topic) {
		if table := r.table.Load(); table != nil {
			n += len(table.Plan.Columns)
		}
	}
	return n
}
