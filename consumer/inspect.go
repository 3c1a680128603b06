package consumer

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/sink"
)

// InspectOptions says what to compare with the tables.
type InspectOptions struct {
	Selection
	// AsReplay reads what Replay would, and compares keys only.
	AsReplay bool
	// Rate is the most records a second, or 0 for no limit.
	Rate     int
	Progress Progress
}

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

// Tables returns the routes' tables, in the order of the configuration.
func (c *Consumer) Tables() []*sink.Table { return currentTables(c.routes) }

// Inspect decodes a selection as Run would, and looks its records up instead of
// storing them. It shows visit each record once, each partition in order and
// one batch at a time. It writes nothing and makes no use of Redis.
func (c *Consumer) Inspect(ctx context.Context, opts InspectOptions, visit func(Inspected)) (*Scope, error) {
	reader, err := c.newReader()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	scope, err := reader.scope(ctx, opts.Selection, opts.AsReplay)
	if err != nil {
		return nil, err
	}
	var turn sync.Mutex
	inspect := func(ctx context.Context, b *batch) error {
		var seen []Inspected
		for _, r := range c.routesOf(b.stream.Topic) {
			l := r.newLoad(b.stream, b.records, nil)
			defer l.close()
			inspected, err := l.inspect(ctx, sink.LookupOptions{Compare: !opts.AsReplay})
			if err != nil {
				return err
			}
			seen = append(seen, inspected)
		}
		// Nothing can fail after this, so no batch is shown and then read again.
		if err := b.awaitPrevious(); err != nil {
			return err
		}
		turn.Lock()
		defer turn.Unlock()
		for _, inspected := range seen {
			visit(inspected)
		}
		return nil
	}
	t := traversal{Reader: reader, scope: scope, label: "verify", progress: opts.Progress, process: c.paced(ctx, opts.Rate, inspect)}
	if opts.AsReplay {
		t.label = "dry run"
	}
	return scope, t.run(ctx)
}

func (l *load) inspect(ctx context.Context, opts sink.LookupOptions) (Inspected, error) {
	if err := l.decode(ctx); err != nil {
		return Inspected{}, err
	}
	// Letters come first: a retry that removes one meanwhile has stored its row by then.
	letters, err := l.table.LettersOf(ctx, l.Stream, l.records)
	if err != nil {
		return Inspected{}, blame(Postgres, err)
	}
	found, err := l.table.LookupBatch(ctx, &l.Batch, opts)
	if errors.Is(err, sink.ErrTableChanged) {
		if _, err = l.route.reload(ctx); err == nil {
			return l.inspect(ctx, opts)
		}
	}
	return Inspected{l.route.cfg.Name, l.table.Table, l.Entries, found, l.Rejected, l.skipped, letters}, blame(Postgres, err)
}
