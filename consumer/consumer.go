// Package consumer runs the consumer group: it fetches records, takes each batch
// through decoding, marking and writing, and commits offsets once Postgres has.
//
// There is one way to recover. Whatever fails, the partitions that it touched
// stop, drop what they have buffered, and start again from their checkpoints.
package consumer

import (
	"context"
	"sync/atomic"

	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/consumer/route"
	"oncesink/internal/hold"
	"oncesink/internal/metrics"
	"oncesink/internal/watchdog"
)

// Consumer is one member of a consumer group.
type Consumer struct {
	set      *route.Set
	holds    holds
	watchdog *watchdog.Watchdog
	// member is set once the process has connected to Kafka.
	member atomic.Pointer[member]
}

// Open prepares a Consumer for Run. It waits for no server, so its every error is a *config.Error.
func Open(ctx context.Context, cfg *config.Config, log *zap.Logger, m *metrics.Metrics) (*Consumer, error) {
	set, err := route.Open(ctx, cfg, log, m)
	if err != nil {
		return nil, err
	}
	return &Consumer{set: set, holds: holds{log: log, awaited: hold.Postgres}, watchdog: watchdog.New(cfg.Postgres.Timeout + cfg.Redis.Timeout)}, nil
}

// startStep repeats a step of the start for as long as Postgres may yet come.
func (c *Consumer) startStep(ctx context.Context, step func(context.Context) error) error {
	err := route.Starting(func(err error) { c.holds.set(startSubject, hold.Postgres, err) }).Step(ctx, step)
	if err == nil {
		c.holds.set(startSubject, hold.Postgres, nil)
	}
	return err
}

// Run takes part in the group until ctx ends. It then finishes the batches in hand, commits and leaves the group.
func (c *Consumer) Run(ctx context.Context) error {
	if err := c.run(ctx, nil); ctx.Err() == nil {
		return err
	}
	return nil
}

func (c *Consumer) run(ctx context.Context, g *goal) error {
	for _, step := range []func(context.Context) error{c.set.LoadTables, c.set.DB.Migrate, c.set.PrepareTables} {
		if err := c.startStep(ctx, step); err != nil {
			return err
		}
	}
	c.holds.await(hold.Kafka)
	return c.set.SweepDuring(ctx, func() error { return c.runMember(ctx, g) })
}

// Close closes the connections.
func (c *Consumer) Close() { c.set.Close() }
