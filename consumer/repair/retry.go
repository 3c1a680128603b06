package repair

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/consumer/route"
	"oncesink/internal/hold"
	"oncesink/sink/admin"
)

// Retry takes the filter's dead letters through the normal write, in offset
// order. A letter goes in the transaction that settles its record, and one that
// is rejected again keeps its place. Retry returns what it did even with an error.
func (c *Repairer) Retry(ctx context.Context, filter admin.LetterFilter, progress Progress) ([]route.Result, error) {
	filter.Routes = c.Config.Routes
	sources, err := admin.LetterSources(ctx, c.DB, filter)
	if err == nil && len(sources) > 0 {
		err = c.prepareWrites(ctx)
	}
	if err != nil {
		return nil, err
	}
	var total int64
	for _, source := range sources {
		total += source.Count
	}
	progress.Start("retry", total)
	for _, source := range sources {
		if err := c.retrySource(ctx, source, progress); err != nil {
			return c.CountsByRoute(), err
		}
	}
	return c.CountsByRoute(), nil
}

func (c *Repairer) retrySource(ctx context.Context, source admin.LetterSource, progress Progress) error {
	r := c.Routes[slices.IndexFunc(c.Routes, func(r *route.Route) bool { return r.Config.Name == source.Route })]
	source.Stream.Group = r.Group
	var after *kgo.Record
	failed := false
	return c.persist(ctx, func(ctx context.Context) (moved bool, err error) {
		if failed { // perhaps after its commit, and before its answers were published
			if err := r.DeliverAll(ctx); err != nil {
				return false, err
			}
		}
		failed = true
		for ; ; moved = true {
			letters, err := admin.NextLetters(ctx, c.DB, source, after, c.Config.Batch)
			if len(letters) == 0 || err != nil {
				return moved, hold.Blame(hold.Postgres, err)
			}
			if err := r.Retry(ctx, source.Stream, letters); err != nil {
				return moved, err
			}
			after = letters[len(letters)-1].Record
			progress.Add(int64(len(letters)))
		}
	})
}
