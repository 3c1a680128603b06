package consumer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/zeebo/xxh3"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"oncesink/sink"
)

// replayKept is how long an interrupted replay can be resumed. A later one is
// more likely a new repair, which must not skip what the old one had read.
const replayKept = 24 * time.Hour

// ReplayOptions says what to read again, and how.
type ReplayOptions struct {
	Selection
	// Rate is the most records a second, or 0 for no limit.
	Rate int
	// Restart ignores the checkpoint of an interrupted run.
	Restart  bool
	Progress Progress
}

// Replayed is what one run of a replay did.
type Replayed struct {
	Scope *Scope
	// Resumed is set when the run took up an interrupted one, whose records it does not count.
	Resumed bool
	Routes  []RouteCounts
}

// Replay stores a selection again, up to the live group's checkpoint, and leaves
// the group alone. Its own checkpoints last until it has finished. Once it has
// begun to read, it returns what it did even with an error.
func (c *Consumer) Replay(ctx context.Context, opts ReplayOptions) (*Replayed, error) {
	reader, err := c.newReader()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	scope, err := reader.scope(ctx, opts.Selection, true)
	if err != nil {
		return nil, err
	}
	group := sink.ReplayGroup(c.cfg.Kafka.Group, c.replayID(opts.Selection))
	err = c.prepareWrites(ctx)
	if err == nil {
		err = c.db.ForgetIdleReplays(ctx, c.cfg.Kafka.Group, replayKept)
	}
	if err == nil && opts.Restart {
		err = c.db.ForgetReplay(ctx, group)
	}
	if err != nil {
		return nil, err
	}

	t := traversal{Reader: reader, scope: scope, group: group, label: "replay", progress: opts.Progress, process: c.paced(ctx, opts.Rate, c.store)}
	if err = t.run(ctx); err == nil {
		err = c.persist(ctx, func(ctx context.Context) (bool, error) { return false, c.db.ForgetReplay(ctx, group) })
	}
	return &Replayed{Scope: scope, Resumed: t.resumed, Routes: c.countsByRoute()}, err
}

// prepareWrites readies Postgres for a replay or a retry. Those report their
// dead letters at their end, so the log need not.
func (c *Consumer) prepareWrites(ctx context.Context) error {
	for _, r := range c.routes {
		r.stats.log = zap.NewNop()
	}
	if err := c.patiently(ctx, c.db.Migrate); err != nil {
		return err
	}
	return c.patiently(ctx, c.fillLedgers)
}

// replayID is the same for the same command, and differs for any other selection.
func (c *Consumer) replayID(sel Selection) string {
	var routes []string
	for _, r := range c.routes {
		routes = append(routes, r.cfg.Name)
	}
	return fmt.Sprintf("%016x", xxh3.HashString(fmt.Sprintf("%q %q %q %q %d", sel.From.text, sel.To.text,
		slices.Sorted(slices.Values(routes)), slices.Sorted(slices.Values(sel.Topics)), slices.Sorted(slices.Values(sel.Partitions)))))
}

// paced holds process to a number of records a second, in batches small enough
// for an even load. The waiting ends with ctx, though batches in hand outlive it.
func (c *Consumer) paced(ctx context.Context, perSecond int, process func(context.Context, *batch) error) func(context.Context, *batch) error {
	if perSecond == 0 {
		return process
	}
	cfg := *c.cfg
	cfg.Batch.MaxRecords = min(cfg.Batch.MaxRecords, max(perSecond/10, 1))
	c.cfg = &cfg
	limiter := rate.NewLimiter(rate.Limit(perSecond), cfg.Batch.MaxRecords)
	return func(batchCtx context.Context, b *batch) error {
		if err := limiter.WaitN(ctx, len(b.records)); err != nil {
			return err
		}
		return process(batchCtx, b)
	}
}
