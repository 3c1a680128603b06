package route

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"oncesink/config"
	"oncesink/dedupe"
	"oncesink/internal/decode"
	"oncesink/internal/mapping"
	"oncesink/internal/row"
	"oncesink/sink"
	"oncesink/sink/catalog"
)

// Route takes records to one table.
type Route struct {
	Config config.Route
	db     *sink.DB
	cache  *dedupe.Cache
	// publishers connect only if they are used.
	publishers map[sink.MessageKind]*publisher
	// Group is the live group, which owns what the route has in the outbox.
	Group   string
	decoder *decode.Decoder
	// readers are shared with the routes that decode records alike.
	readers *sync.Pool
	table   atomic.Pointer[Planned]
	reloads singleflight.Group
	// spread is set once the table is known to be fed by more than one partition.
	spread atomic.Bool
	// reloadFailed is set while the last description has failed.
	reloadFailed atomic.Bool
	stats        *routeStats
	Log          *zap.Logger
}

// Planned is a table's description, with the plan for it and what takes that plan's rows.
type Planned struct {
	*catalog.Table
	Plan   *mapping.Plan
	Layout row.Layout
	Finder *sink.Finder

	writer   *sink.Writer
	encoders sync.Pool
}

func newRoute(s *Set, cfg config.Route, registry *decode.Registry) (*Route, error) {
	if err := mapping.CheckExpressions(cfg); err != nil {
		return nil, err
	}
	decoder, err := decode.NewDecoder(cfg, s.Config.Limits, registry)
	if err != nil {
		return nil, err
	}
	readers := &sync.Pool{New: func() any { return decoder.NewReader() }}
	for _, earlier := range s.Routes {
		if decode.Alike(earlier.Config, cfg) {
			readers = earlier.readers
		}
	}
	log := s.Log.With(zap.String("route", cfg.Name))
	return &Route{
		Config: cfg, db: s.DB, cache: s.Cache, Group: s.Config.Kafka.Group,
		publishers: map[sink.MessageKind]*publisher{
			sink.Outcomes: newPublisher(s.Connection), sink.DeadLetters: newPublisher(s.Connection),
		},
		decoder: decoder, readers: readers, stats: newRouteStats(cfg.Name, s.Metrics, log), Log: log,
	}, nil
}

// Reload describes the table, and if it has changed, plans for it and asks for a new writer.
// Callers share a reload that is under way, so a locked table keeps one connection waiting however many topics feed it.
func (r *Route) Reload(ctx context.Context) (*catalog.Table, error) {
	select {
	case result := <-r.reloads.DoChan("", func() (any, error) { return r.reload(ctx) }):
		return result.Val.(*catalog.Table), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *Route) reload(ctx context.Context) (*catalog.Table, error) {
	describe := r.db.Describe
	if r.reloadFailed.Load() {
		describe = r.db.DescribeAgain
	}
	table, err := describe(ctx, r.Config)
	r.reloadFailed.Store(err != nil)
	if err != nil {
		return nil, err
	}
	old := r.table.Load()
	if old != nil && old.writer.Serves(table) {
		return old.Table, nil
	}
	plan, err := mapping.NewPlan(r.Config, table.RowColumns(), r.decoder, r.stats.unmapped)
	if err != nil {
		return nil, table.Unplannable(err)
	}
	if old != nil {
		r.Log.Info("the table changed", zap.String("table", table.Name))
	}
	for _, sql := range table.MissingIndexes() {
		r.Log.Warn("no index finds the rows of duplicates, so each lookup reads the whole table", zap.String("fix", sql))
	}
	layout := plan.Layout()
	r.table.Store(&Planned{
		Table: table, Plan: plan, Layout: layout,
		Finder:   r.db.NewFinder(table, layout),
		writer:   r.db.NewWriter(table, layout),
		encoders: sync.Pool{New: func() any { return plan.NewEncoder() }},
	})
	return table, nil
}

func (r *Route) sharesTable(other *Route) bool {
	own, theirs := r.Table(), other.Table()
	return other != r && own != nil && theirs != nil && own.OID == theirs.OID
}

// Prepare does what the table's first use takes, such as filling its ledger, which a write would otherwise wait for.
func (r *Route) Prepare(ctx context.Context) error {
	table, start := r.table.Load(), time.Now()
	filling := table.writer.NeedsFill()
	if filling {
		r.Log.Info("filling the ledger from the table's rows", zap.String("table", table.Name))
	}
	if err := table.writer.Prepare(ctx); err != nil {
		return err
	}
	if filling {
		r.Log.Info("the ledger is filled", zap.Duration("took", time.Since(start)))
	}
	return nil
}

// Unmatched returns the configured sources that no record has had.
func (r *Route) Unmatched() []mapping.Unmatched {
	if table := r.table.Load(); table != nil {
		return table.Plan.Unmatched()
	}
	return nil
}

// Silence keeps the route's dead letters and unmapped fields out of the log.
func (r *Route) Silence() { r.stats.log = zap.NewNop() }

// Table returns the table as it was last described, or nil if it never was.
func (r *Route) Table() *catalog.Table {
	if planned := r.table.Load(); planned != nil {
		return planned.Table
	}
	return nil
}
