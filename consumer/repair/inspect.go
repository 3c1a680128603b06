package repair

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"

	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/kafka"
	"oncesink/sink"
	"oncesink/sink/catalog"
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

// Tables returns the routes' tables, in the order of the configuration.
func (c *Repairer) Tables() []*catalog.Table { return route.Tables(c.Routes) }

// Inspect decodes a selection as Run would, and looks its records up instead of
// storing them. It shows visit each record once, each partition in order and
// one batch at a time. It writes nothing and makes no use of Redis.
func (c *Repairer) Inspect(ctx context.Context, opts InspectOptions, visit func(route.Inspected)) (*Scope, error) {
	scope, err := c.scope(ctx, opts.Selection, opts.AsReplay)
	if err != nil {
		return nil, err
	}
	t := traversal{Repairer: c, scope: scope, label: "verify", progress: opts.Progress}
	if opts.AsReplay {
		t.label = "dry run"
	}
	t.process = c.inspector(ctx, opts, nil, visit)
	return scope, t.run(ctx)
}

// Reinspect is Inspect for a scope that has been inspected, and looks up only the changes that keep accepts.
func (c *Repairer) Reinspect(ctx context.Context, scope *Scope, opts InspectOptions, keep route.ChangeFilter, visit func(route.Inspected)) error {
	t := traversal{Repairer: c, scope: scope, label: "verify, second pass", progress: opts.Progress}
	t.process = c.inspector(ctx, opts, keep, visit)
	return t.runAgain(ctx)
}

// SawAll reports whether an inspected scope held every record that the group has ever loaded from its topics.
func (c *Repairer) SawAll(ctx context.Context, scope *Scope) bool {
	if scope.narrowed() || len(scope.Removed) > 0 {
		return false
	}
	// Transactions leave gaps too, but only compaction takes records that were loaded.
	return !scope.gaps || !c.mayCompact(ctx, slices.Collect(maps.Keys(scope.loaded)))
}

// mayCompact is false only if the brokers say that none of the topics is compacted.
func (c *Repairer) mayCompact(ctx context.Context, topics []string) bool {
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	described, err := kadm.NewClient(c.Client()).DescribeTopicConfigs(ctx, topics...)
	compacts := func(setting kadm.Config) bool {
		return setting.Key == "cleanup.policy" && strings.Contains(setting.MaybeValue(), "compact")
	}
	return err != nil || slices.ContainsFunc(described, func(topic kadm.ResourceConfig) bool {
		return topic.Err != nil || slices.ContainsFunc(topic.Configs, compacts)
	})
}

// Losses returns the unacknowledged losses of the routes, in the selection's topics and partitions.
func (c *Repairer) Losses(ctx context.Context, sel Selection) ([]sink.Loss, error) {
	losses, err := c.DB.Losses(ctx, c.Config.Kafka.Group, c.Config.Routes)
	return slices.DeleteFunc(losses, func(l sink.Loss) bool {
		return l.Acknowledged() || !sel.Has(l.Partition) || len(sel.Topics) > 0 && !slices.Contains(sel.Topics, l.Topic)
	}), err
}

// inspector never calls keep during a visit.
func (c *Repairer) inspector(ctx context.Context, opts InspectOptions, keep route.ChangeFilter, visit func(route.Inspected)) processFunc {
	var turn sync.RWMutex
	var narrow route.ChangeFilter
	if keep != nil {
		narrow = func(table *route.Planned, e sink.Change) bool {
			turn.RLock()
			defer turn.RUnlock()
			return keep(table, e)
		}
	}
	lookup := sink.LookupOptions{Compare: !opts.AsReplay, Ignored: opts.Ignored}
	return c.paced(ctx, opts.Rate, func(ctx context.Context, b *fetch.Batch) error {
		if len(b.Records) == 0 {
			return b.AwaitPrevious()
		}
		seen, release, err := route.Inspect(ctx, b.Stream, b.Records, c.Of(b.Stream.Topic), lookup, narrow)
		defer release()
		if err != nil {
			return err
		}
		// Nothing can fail after this, so no batch is shown and then read again.
		if err := b.AwaitPrevious(); err != nil {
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
