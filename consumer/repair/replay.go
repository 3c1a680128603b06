package repair

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/time/rate"

	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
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
	Routes  []route.Result
}

// Replay stores a selection again, up to the live group's checkpoint, and leaves
// the group alone. Its own checkpoints last until it has finished. Once it has
// begun to read, it returns what it did even with an error.
func (c *Repairer) Replay(ctx context.Context, opts ReplayOptions) (*Replayed, error) {
	t, forget, err := c.openReplay(ctx, opts, nil)
	if err != nil {
		return nil, err
	}
	t.process = c.paced(ctx, opts.Rate, func(ctx context.Context, b *fetch.Batch) error {
		return route.Store(ctx, b, c.Of(b.Stream.Topic))
	})
	if err = t.run(ctx); err == nil {
		err = forget()
	}
	return &Replayed{Scope: t.scope, Resumed: t.resumed, Routes: c.CountsByRoute()}, err
}

// openReplay returns a traversal under the checkpoints of a replay, which may be
// an interrupted one, and the function that removes them when all is done.
func (c *Repairer) openReplay(ctx context.Context, opts ReplayOptions, fill []string) (_ *traversal, forget func() error, err error) {
	group, id, sel := c.Config.Kafka.Group, c.replayID(opts.Selection, fill), opts.Selection
	if !opts.Restart {
		began, err := c.DB.InterruptedReplay(ctx, group, id, replayKept)
		if err != nil {
			return nil, nil, err
		}
		if !began.IsZero() {
			sel = sel.asOf(began)
		}
	}
	scope, err := c.scope(ctx, sel, true)
	if err == nil {
		err = c.prepareWrites(ctx)
	}
	if err == nil {
		err = c.DB.ForgetIdleReplays(ctx, group, replayKept)
	}
	if err == nil && opts.Restart {
		err = c.DB.ForgetReplay(ctx, group, id)
	}
	if err != nil {
		return nil, nil, err
	}
	forget = func() error {
		return c.persist(ctx, func(ctx context.Context) (bool, error) { return false, c.DB.ForgetReplay(ctx, group, id) })
	}
	t := &traversal{Repairer: c, scope: scope, group: sink.ReplayGroup(group, id, sel.Now), label: "replay", progress: opts.Progress}
	return t, forget, nil
}

// prepareWrites readies Postgres for a replay or a retry. Those report their
// dead letters at their end, so the log need not.
func (c *Repairer) prepareWrites(ctx context.Context) error {
	for _, r := range c.Routes {
		r.Silence()
	}
	if err := c.starting().Step(ctx, c.DB.Migrate); err != nil {
		return err
	}
	return c.starting().Step(ctx, c.PrepareTables)
}

// replayID is the same for the same command, and differs for any other selection or columns to fill.
func (c *Repairer) replayID(sel Selection, fill []string) string {
	var routes []string
	for _, r := range c.Routes {
		routes = append(routes, r.Config.Name)
	}
	sorted := func(names []string) []string { return slices.Sorted(slices.Values(names)) }
	command := fmt.Sprintf("%q %q %q %q %d %q", strings.ToLower(sel.From.text), strings.ToLower(sel.To.text),
		sorted(routes), sorted(sel.Topics), slices.Sorted(slices.Values(sel.Partitions)), sorted(fill))
	return fmt.Sprintf("%016x", xxh3.HashString(command))
}

// paced holds process to a number of records a second, in batches small enough
// for an even load. The waiting ends with ctx, though batches in hand outlive it.
func (c *Repairer) paced(ctx context.Context, perSecond int, process processFunc) processFunc {
	if perSecond == 0 {
		return process
	}
	limits := &c.Config.Batch
	limits.MaxRecords = min(limits.MaxRecords, max(perSecond/10, 1))
	limiter := rate.NewLimiter(rate.Limit(perSecond), limits.MaxRecords)
	return func(batchCtx context.Context, b *fetch.Batch) error {
		if err := limiter.WaitN(ctx, len(b.Records)); err != nil {
			return err
		}
		return process(batchCtx, b)
	}
}
