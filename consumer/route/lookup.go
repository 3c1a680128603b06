package route

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/position"
	"oncesink/sink"
	"oncesink/sink/admin"
)

// Inspected is one route's view of a batch, beside what Postgres holds of it.
// Its rows are valid only during the visit.
type Inspected struct {
	Route string
	Table *Planned
	// Found runs parallel to Changes.
	Changes []sink.Change
	Found   []sink.Found
	// Rejected are the records that could not be decoded.
	Rejected []sink.Rejection
	Skipped  int
	// Letters has the stored dead letters of the batch's records.
	Letters admin.Letters
}

// ChangeFilter chooses the changes that are looked up.
type ChangeFilter func(*Planned, sink.Change) bool

// Inspect decodes records as Store would, and looks them up in each route's table instead of storing them.
// A nil keep chooses all. The result is valid until release is called, which the caller must do even after an error.
func Inspect(ctx context.Context, stream position.Stream, records []*kgo.Record, routes []*Route,
	opts sink.LookupOptions, keep ChangeFilter,
) (seen []Inspected, release func(), err error) {
	targets := newTargets(stream, records, routes)
	targets.decode(ctx)
	targets.each(ctx, func(t *target, ctx context.Context) error {
		inspected, err := t.inspect(ctx, opts, keep)
		for errors.Is(err, sink.ErrTableChanged) {
			if err = t.decodeAgain(ctx); err == nil {
				inspected, err = t.inspect(ctx, opts, keep)
			}
		}
		seen = append(seen, inspected)
		return BlamePostgres(err)
	})
	return seen, targets.release, targets.failure()
}

func (t *target) inspect(ctx context.Context, opts sink.LookupOptions, keep ChangeFilter) (Inspected, error) {
	if keep != nil {
		t.Changes = slices.DeleteFunc(t.Changes, func(e sink.Change) bool { return !keep(t.table, e) })
		t.Sort(t.table.Plan.KeyColumns)
	}
	// Letters come first: a retry that removes one meanwhile has stored its row by then.
	letters, err := admin.LettersOf(ctx, t.route.db, t.table.Name, t.Stream, t.records)
	if err != nil {
		return Inspected{}, err
	}
	found, err := t.table.Finder.Lookup(ctx, &t.Batch, opts)
	return Inspected{t.route.Config.Name, t.table, t.Changes, found, t.Rejected, t.skipped, letters}, err
}
