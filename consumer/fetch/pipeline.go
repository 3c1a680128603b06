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
	q := newQueue(cfg.Batch, cfg.Postgres)
	f, err := newFetcher(connection, cfg.Limits, q, dog)
	if err != nil {
		return nil, err
	}
	// The batches in hand outlive the signal that ends ctx.
	writeCtx, abandon := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() {
		for b := q.take(); b != nil; b = q.take() {
			running.Go(func() {
				work := dog.NewTask("a batch of topic "+b.Stream.Topic, b.Tables)
				work.Begin()
				defer work.End()
				q.finish(b, b.Process(writeCtx, b))
			})
		}
	})
	return &Pipeline{queue: q, fetcher: f, Drain: func() {
		defer abandon()
		defer time.AfterFunc(drainTimeout, abandon).Stop()
		q.close()
		f.close()
		running.Wait()
		q.empty()
		f.Client.Close()
	}}, nil
}

// batchCopies counts what is held of a batch that is being written: records, rows, and a statement.
const batchCopies = 3

// Memory returns what a pipeline's queue and batches take when all are full.
func Memory(cfg *config.Config) int64 {
	batch := batchCopies * int64(cfg.Batch.MaxBytes)
	memory := int64(queueCapacity(cfg.Batch)) + int64(cfg.Postgres.Writers)*batch
	if len(cfg.Routes) > 1 || HasPatterns(cfg.Routes) {
		memory += reserveBytes + int64(cfg.Postgres.MostWriters()-cfg.Postgres.Writers)*batch/smallBatchRatio
	}
	return memory
}
