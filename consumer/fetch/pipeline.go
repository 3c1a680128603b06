package fetch

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/watchdog"
)

// drainTimeout is how long the batches in hand get to finish when the process
// stops. It fits in the 30 seconds that Kubernetes allows by default.
const drainTimeout = 20 * time.Second

// Pipeline fetches for its cursors, and hands their batches to their flows, several at a time.
type Pipeline struct {
	*queue
	*fetcher
	// Drain stops fetching, finishes the batches in hand and returns.
	Drain func()
}

// Start starts a pipeline with no cursors.
func Start(ctx context.Context, cfg *config.Config, connection []kgo.Opt, dog *watchdog.Watchdog) (*Pipeline, error) {
	q := newQueue(cfg.Batch)
	f, err := newFetcher(connection, cfg.Limits, q, dog)
	if err != nil {
		return nil, err
	}
	// The batches in hand outlive the signal that ends ctx.
	writeCtx, abandon := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	for range cfg.Postgres.Writers {
		running.Go(func() {
			for b := q.take(); b != nil; b = q.take() {
				work := dog.NewTask("a batch of topic "+b.Stream.Topic, b.Tables)
				work.Begin()
				q.finish(b, b.Process(writeCtx, b))
				work.End()
			}
		})
	}
	return &Pipeline{queue: q, fetcher: f, Drain: func() {
		defer abandon()
		defer time.AfterFunc(drainTimeout, abandon).Stop()
		q.close()
		f.close()
		running.Wait()
		f.Client.Close()
	}}, nil
}
