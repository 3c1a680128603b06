package consumer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/sink"
)

// InspectOptions says what to compare with the tables.
type InspectOptions struct {
	Selection
	// AsReplay reads what Replay would, and compares keys only.
	AsReplay bool
	// Ignored are columns that are not compared.
	Ignored []string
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
	t := traversal{Reader: reader, scope: scope, label: "verify", progress: opts.Progress}
	if opts.AsReplay {
		t.label = "dry run"
	}
	t.process = c.inspector(ctx, opts, nil, visit)
	return scope, t.run(ctx)
}

// Reinspect is Inspect for a scope that has been inspected, and looks up only the entries that keep accepts.
func (c *Consumer) Reinspect(ctx context.Context, scope *Scope, opts InspectOptions, keep EntryFilter, visit func(Inspected)) error {
	reader, err := c.newReader()
	if err != nil {
		return err
	}
	defer reader.Close()
	t := traversal{Reader: reader, scope: scope, label: "verify, second pass", progress: opts.Progress}
	t.process = c.inspector(ctx, opts, keep, visit)
	return t.runAgain(ctx)
}

// SawAll reports whether an inspected scope held every record that the group has ever loaded from its topics.
func (c *Consumer) SawAll(ctx context.Context, scope *Scope) bool {
	if scope.narrowed() || len(scope.Removed) > 0 {
		return false
	}
	// Transactions leave gaps too, but only compaction takes records that were loaded.
	return !scope.gaps || !c.mayCompact(ctx, slices.Collect(maps.Keys(scope.loaded)))
}

// mayCompact is false only if the brokers say that none of the topics is compacted.
func (c *Consumer) mayCompact(ctx context.Context, topics []string) bool {
	reader, err := c.newReader()
	if err != nil {
		return true
	}
	defer reader.Close()
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	described, err := kadm.NewClient(reader.client).DescribeTopicConfigs(ctx, topics...)
	compacts := func(setting kadm.Config) bool {
		return setting.Key == "cleanup.policy" && strings.Contains(setting.MaybeValue(), "compact")
	}
	return err != nil || slices.ContainsFunc(described, func(topic kadm.ResourceConfig) bool {
		return topic.Err != nil || slices.ContainsFunc(topic.Configs, compacts)
	})
}

// Losses returns the unacknowledged losses of the routes, in the selection's topics and partitions.
func (c *Consumer) Losses(ctx context.Context, sel Selection) ([]sink.Loss, error) {
	losses, err := c.db.Losses(ctx, c.cfg.Kafka.Group, c.cfg.Routes)
	return slices.DeleteFunc(losses, func(l sink.Loss) bool {
		return l.Acknowledged() || !sel.has(l.Partition) || len(sel.Topics) > 0 && !slices.Contains(sel.Topics, l.Topic)
	}), err
}

// EntryFilter chooses entries. It is never called during a visit.
type EntryFilter func(*sink.Table, sink.Entry) bool

func (c *Consumer) inspector(ctx context.Context, opts InspectOptions, keep EntryFilter, visit func(Inspected)) processFunc {
	var turn sync.RWMutex
	narrow := func(l *load) {
		if keep == nil {
			return
		}
		turn.RLock()
		defer turn.RUnlock()
		l.Entries = slices.DeleteFunc(l.Entries, func(e sink.Entry) bool { return !keep(l.table.Table, e) })
		l.Sort(l.table.Plan.KeyColumns)
	}
	lookup := sink.LookupOptions{Compare: !opts.AsReplay, Ignored: opts.Ignored}
	return c.paced(ctx, opts.Rate, func(ctx context.Context, b *batch) error {
		if len(b.records) == 0 {
			return b.awaitPrevious()
		}
		var seen []Inspected
		for _, r := range c.routesOf(b.stream.Topic) {
			l := r.newLoad(b.stream, b.records, nil)
			defer l.close()
			inspected, err := l.inspect(ctx, lookup, narrow)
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
	})
}

// inspect decodes the load, lets narrow drop entries unless it is nil, and looks up the rest.
func (l *load) inspect(ctx context.Context, opts sink.LookupOptions, narrow func(*load)) (Inspected, error) {
	if err := l.decode(ctx); err != nil {
		return Inspected{}, err
	}
	if narrow != nil {
		narrow(l)
	}
	// Letters come first: a retry that removes one meanwhile has stored its row by then.
	letters, err := l.table.LettersOf(ctx, l.Stream, l.records)
	if err != nil {
		return Inspected{}, blame(Postgres, err)
	}
	found, err := l.table.LookupBatch(ctx, &l.Batch, opts)
	if errors.Is(err, sink.ErrTableChanged) {
		if _, err = l.route.reload(ctx); err == nil {
			return l.inspect(ctx, opts, narrow)
		}
	}
	return Inspected{l.route.cfg.Name, l.table.Table, l.Entries, found, l.Rejected, l.skipped, letters}, blame(Postgres, err)
}
