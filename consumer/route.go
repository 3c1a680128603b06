package consumer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/dedupe"
	"oncesink/internal/decode"
	"oncesink/internal/mapping"
	"oncesink/internal/position"
	"oncesink/sink"
)

// route takes records to one table.
type route struct {
	cfg   config.Route
	db    *sink.DB
	cache *dedupe.Cache
	// publishers connect only if they are used.
	publishers map[sink.ParcelKind]*publisher
	// group is the live group, which owns what the route has in the outbox.
	group   string
	decoder *decode.Decoder
	table   atomic.Pointer[plannedTable]
	stats   *routeStats
	log     *zap.Logger
}

// plannedTable is a table with the encoders made for its plan.
type plannedTable struct {
	*sink.Table
	encoders sync.Pool
}

func newRoute(c *Consumer, cfg config.Route, registry *decode.Registry) (*route, error) {
	decoder, err := decode.NewDecoder(cfg, c.cfg.Limits, registry)
	if err != nil {
		return nil, err
	}
	log := c.log.With(zap.String("route", cfg.Name))
	return &route{
		cfg: cfg, db: c.db, cache: c.cache, group: c.cfg.Kafka.Group,
		publishers: map[sink.ParcelKind]*publisher{sink.Outcomes: newPublisher(c.kafka), sink.DeadLetters: newPublisher(c.kafka)},
		decoder:    decoder, stats: newRouteStats(cfg.Name, c.metrics, log), log: log,
	}, nil
}

// reload reads the table from the catalog, and plans for it if it has changed.
func (r *route) reload(ctx context.Context) (*sink.Table, error) {
	table, err := r.db.LoadTable(ctx, r.cfg, func(columns []mapping.Column) (*mapping.Plan, error) {
		return mapping.NewPlan(r.cfg, columns, r.decoder, r.stats.unmapped)
	})
	if err != nil {
		return nil, err
	}
	if old := r.table.Load(); old != nil {
		if old.Same(table) {
			return old.Table, nil
		}
		r.log.Info("the table changed", zap.String("table", table.Name))
	}
	for _, sql := range table.MissingIndexes() {
		r.log.Warn("no index finds the rows of duplicates, so each lookup reads the whole table", zap.String("fix", sql))
	}
	planned := &plannedTable{Table: table}
	planned.encoders.New = func() any { return table.Plan.NewEncoder() }
	r.table.Store(planned)
	return table, nil
}

// prepareTables does what a table's first use takes, such as filling its ledger, before the member takes any partition.
func (c *Consumer) prepareTables(ctx context.Context) error {
	for _, r := range c.routes {
		table, start := r.table.Load(), time.Now()
		filling := table.NeedsFill()
		if filling {
			r.log.Info("filling the ledger from the table's rows", zap.String("table", table.Name))
		}
		if err := table.Prepare(ctx); err != nil {
			return err
		}
		if filling {
			r.log.Info("the ledger is filled", zap.Duration("took", time.Since(start)))
		}
	}
	return nil
}

// load is a batch on its way into one route's table.
type load struct {
	route   *route
	records []*kgo.Record
	table   *plannedTable
	sink.Batch
	skipped int
	marks   *dedupe.Marks
	// rows backs the entries' rows.
	rows    []byte
	digests []uint64
}

var loads = sync.Pool{New: func() any { return new(load) }}

func (r *route) newLoad(stream position.Stream, records []*kgo.Record, advances []position.Advance) *load {
	l := loads.Get().(*load)
	l.route, l.records, l.Stream, l.Advances = r, records, stream, advances
	l.Quiet = stream.Group != r.group // a replay reads under a group of its own, and answers nobody
	return l
}

// close releases the load's lock and recycles its buffers.
func (l *load) close() {
	l.marks.Release()
	clear(l.Entries)
	l.Retried = nil
	l.route, l.records, l.table, l.marks, l.Rejected = nil, nil, nil, nil, nil
	loads.Put(l)
}

// decode turns the records into rows, rejections and skips.
func (l *load) decode(ctx context.Context) error {
	defer l.route.stats.timed("decode", time.Now())
	l.table = l.route.table.Load()
	encoder := l.table.encoders.Get().(*mapping.Encoder)
	defer l.table.encoders.Put(encoder)
	encoder.SetTopicID(l.Stream.TopicID)
	l.Entries, l.Rejected, l.skipped, l.rows = l.Entries[:0], nil, 0, l.rows[:0]
	for _, record := range l.records {
		start := len(l.rows)
		var err error
		if l.rows, err = encoder.Append(ctx, l.rows, record); err == nil {
			l.Entries = append(l.Entries, sink.Entry{Record: record, Row: l.rows[start:]})
		} else if rejected, ok := errors.AsType[*decode.RejectError](err); ok {
			l.Rejected = append(l.Rejected, sink.Rejection{Record: record, Code: sink.CodeDecode, Column: rejected.Column, Reason: rejected.Error()})
		} else if errors.Is(err, decode.ErrSkip) {
			l.skipped++
		} else {
			return blame(Registry, err)
		}
	}
	l.route.stats.decoded(encoder.TakeUnmapped())
	// Rows made before the buffer last grew would keep its old copies alive.
	rest := l.rows
	for i := range l.Entries {
		size := len(l.Entries[i].Row)
		l.Entries[i].Row, rest = rest[:size], rest[size:]
	}
	l.Sort(l.table.Plan.KeyColumns)
	return nil
}

// mark asks Redis which keys it has seen.
func (l *load) mark(ctx context.Context) {
	if l.route.cache == nil || !l.table.WantsMarks() || l.Keys() == 0 {
		return
	}
	defer l.route.stats.timed("mark", time.Now())
	l.digests = l.digests[:0]
	for i := range l.Keys() {
		l.digests = append(l.digests, xxh3.Hash(l.Key(i)))
	}
	l.marks = l.route.cache.Mark(ctx, l.table.KeySpace(), l.digests)
	l.route.stats.marked(l.Keys(), l.marks)
}

// write commits the load and publishes its messages. If the table has changed, it
// decodes the records again for the new one.
func (l *load) write(ctx context.Context) error {
	defer l.route.stats.timed("write", time.Now())
	defer l.marks.Release()
	var marks *sink.Marks
	if l.marks != nil {
		marks = &sink.Marks{Seen: l.marks.Seen, Wait: l.marks.Wait, Release: l.marks.Release}
	}
	result, err := l.table.Write(ctx, &l.Batch, marks)
	if errors.Is(err, sink.ErrTableChanged) {
		if _, err = l.route.reload(ctx); err == nil {
			err = l.decode(ctx)
		}
		if err == nil {
			result, err = l.table.Write(ctx, &l.Batch, nil)
		}
	}
	if err != nil {
		return blame(Postgres, err)
	}
	l.route.stats.committed(len(l.records), l.skipped, result)
	l.marks.Release() // younger batches wait for the rows, not for Kafka
	return l.route.deliver(ctx, result.Parcels)
}
