package route

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/dedupe"
	"oncesink/internal/decode"
	"oncesink/internal/mapping"
	"oncesink/internal/row"
	"oncesink/sink"
)

// Route takes records to one table.
type Route struct {
	Config config.Route
	db     *sink.DB
	cache  *dedupe.Cache
	// publishers connect only if they are used.
	publishers map[sink.ParcelKind]*publisher
	// Group is the live group, which owns what the route has in the outbox.
	Group   string
	decoder *decode.Decoder
	// readers are shared with the routes that decode records alike.
	readers *sync.Pool
	table   atomic.Pointer[plannedTable]
	stats   *routeStats
	Log     *zap.Logger
}

// plannedTable is a table with the encoders made for its plan.
type plannedTable struct {
	*sink.Table
	encoders sync.Pool
}

func newRoute(s *Set, cfg config.Route, registry *decode.Registry) (*Route, error) {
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
		publishers: map[sink.ParcelKind]*publisher{sink.Outcomes: newPublisher(s.Connection), sink.DeadLetters: newPublisher(s.Connection)},
		decoder:    decoder, readers: readers, stats: newRouteStats(cfg.Name, s.Metrics, log), Log: log,
	}, nil
}

// Reload reads the table from the catalog, and plans for it if it has changed.
func (r *Route) Reload(ctx context.Context) (*sink.Table, error) {
	table, err := r.db.LoadTable(ctx, r.Config, func(columns []row.Column) (*mapping.Plan, error) {
		return mapping.NewPlan(r.Config, columns, r.decoder, r.stats.unmapped)
	})
	if err != nil {
		return nil, err
	}
	if old := r.table.Load(); old != nil {
		if old.Same(table) {
			return old.Table, nil
		}
		r.Log.Info("the table changed", zap.String("table", table.Name))
	}
	for _, sql := range table.MissingIndexes() {
		r.Log.Warn("no index finds the rows of duplicates, so each lookup reads the whole table", zap.String("fix", sql))
	}
	planned := &plannedTable{Table: table}
	planned.encoders.New = func() any { return table.Plan.NewEncoder() }
	r.table.Store(planned)
	return table, nil
}

// Prepare does what the table's first use takes, such as filling its ledger, which a write would otherwise wait for.
func (r *Route) Prepare(ctx context.Context) error {
	table, start := r.table.Load(), time.Now()
	filling := table.NeedsFill()
	if filling {
		r.Log.Info("filling the ledger from the table's rows", zap.String("table", table.Name))
	}
	if err := table.Prepare(ctx); err != nil {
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
func (r *Route) Table() *sink.Table {
	if planned := r.table.Load(); planned != nil {
		return planned.Table
	}
	return nil
}
