package route

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/sink"
)

// Inspected is one route's view of a batch, beside what Postgres holds of it.
// Its rows are valid only during the visit.
type Inspected struct {
	Route string
	Table *sink.Table
	// Found runs parallel to Entries.
	Entries []sink.Entry
	Found   []sink.Found
	// Rejected are the records that could not be decoded.
	Rejected []sink.Rejection
	Skipped  int
	// Letters has the stored dead letters of the batch's records.
	Letters map[*kgo.Record]sink.Letter
}

func (l *TableBatch) Inspect(ctx context.Context, opts sink.LookupOptions, keep func(*sink.Table, sink.Entry) bool) (Inspected, error) {
	if err := l.decode(ctx); err != nil {
		return Inspected{}, err
	}
	if keep != nil {
		l.Entries = slices.DeleteFunc(l.Entries, func(e sink.Entry) bool { return !keep(l.table.Table, e) })
		l.Sort(l.table.Plan.KeyColumns)
	}
	// Letters come first: a retry that removes one meanwhile has stored its row by then.
	letters, err := l.table.LettersOf(ctx, l.Stream, l.records)
	if err != nil {
		return Inspected{}, BlamePostgres(err)
	}
	found, err := l.table.LookupBatch(ctx, &l.Batch, opts)
	if errors.Is(err, sink.ErrTableChanged) {
		if _, err = l.route.Reload(ctx); err == nil {
			return l.Inspect(ctx, opts, keep)
		}
	}
	return Inspected{l.route.Config.Name, l.table.Table, l.Entries, found, l.Rejected, l.skipped, letters}, BlamePostgres(err)
}
