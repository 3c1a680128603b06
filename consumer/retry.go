package consumer

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/position"
	"oncesink/sink"
)

// Retry takes the filter's dead letters through the normal write, in offset
// order. A letter goes in the transaction that settles its record, and one that
// is rejected again keeps its place. Retry returns what it did even with an error.
func (c *Consumer) Retry(ctx context.Context, filter sink.LetterFilter, progress Progress) ([]RouteCounts, error) {
	filter.Routes = c.cfg.Routes
	sources, err := c.db.LetterSources(ctx, filter)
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
			return c.countsByRoute(), err
		}
	}
	return c.countsByRoute(), nil
}

func (c *Consumer) retrySource(ctx context.Context, source sink.LetterSource, progress Progress) error {
	r := c.routes[slices.IndexFunc(c.routes, func(r *route) bool { return r.cfg.Name == source.Route })]
	source.Stream.Group = r.group
	var after *kgo.Record
	failed := false
	return c.persist(ctx, func(ctx context.Context) (moved bool, err error) {
		if failed { // perhaps after its commit, and before its answers were published
			if err := r.deliverAll(ctx); err != nil {
				return false, err
			}
		}
		failed = true
		for ; ; moved = true {
			letters, err := c.db.NextLetters(ctx, source, after, c.cfg.Batch)
			if len(letters) == 0 || err != nil {
				return moved, blame(Postgres, err)
			}
			if err := r.retry(ctx, source.Stream, letters); err != nil {
				return moved, err
			}
			after = letters[len(letters)-1].Record
			progress.Add(int64(len(letters)))
		}
	})
}

func (r *route) retry(ctx context.Context, stream position.Stream, letters []sink.Letter) error {
	records := make([]*kgo.Record, len(letters))
	for i, letter := range letters {
		records[i] = letter.Record
	}
	l := r.newLoad(stream, records, nil)
	defer l.close()
	l.Retried = letters
	if err := l.decode(ctx); err != nil {
		return err
	}
	l.mark(ctx)
	return l.write(ctx)
}
