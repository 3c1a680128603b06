package route

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/dedupe"
	"oncesink/internal/decode"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/metrics"
	"oncesink/internal/position"
	"oncesink/sink"
)

// Set is the routes of a configuration, with the connections that they share.
type Set struct {
	Config  *config.Config
	Log     *zap.Logger
	Metrics *metrics.Metrics
	// Connection are the options with which any client reaches the brokers.
	Connection []kgo.Opt
	DB         *sink.DB
	Cache      *dedupe.Cache
	Routes     []*Route
}

// Open prepares the routes and their connections. It waits for no server, so its every error is a *config.Error.
func Open(ctx context.Context, cfg *config.Config, log *zap.Logger, m *metrics.Metrics) (_ *Set, err error) {
	defer func() { err = config.Invalid(err) }()
	c := &Set{Config: cfg, Log: log, Metrics: m}
	if c.Connection, err = kafka.Options(cfg.Kafka, log); err != nil {
		return nil, err
	}
	if c.DB, err = sink.Open(ctx, cfg.Postgres); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if c.Cache, err = dedupe.Open(cfg.Redis, log); err != nil {
		return nil, err
	}
	c.DB.Expect(cfg.Routes)
	registry, err := decode.NewRegistry(cfg.Registry)
	if err != nil {
		return nil, err
	}
	for _, routeCfg := range cfg.Routes {
		r, err := newRoute(c, routeCfg, registry)
		if err != nil {
			return nil, fmt.Errorf("route %s: %w", routeCfg.Name, err)
		}
		c.Routes = append(c.Routes, r)
	}
	return c, nil
}

// LoadTables describes every route's table and plans for it. It writes nothing.
func (c *Set) LoadTables(ctx context.Context) error {
	if err := c.DB.Ping(ctx); err != nil {
		return hold.Blame(hold.Postgres, err)
	}
	var problems []error
	for _, r := range c.Routes {
		_, err := r.Reload(ctx)
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

// PrepareTables does what a table's first use takes, such as filling its ledger, before the member takes any partition.
func (c *Set) PrepareTables(ctx context.Context) error {
	for _, r := range c.Routes {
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
	}
	return nil
}

// Close closes the connections.
func (c *Set) Close() {
	for _, r := range c.Routes {
		for _, p := range r.publishers {
			p.close()
		}
	}
	c.Cache.Close()
	c.DB.Close()
}

// Of returns the routes that read a topic.
func (c *Set) Of(topic string) []*Route {
	var routes []*Route
	for _, r := range c.Routes {
		if r.Config.Matches(topic) {
			routes = append(routes, r)
		}
	}
	return routes
}

// Stream returns the live group's reading of a topic.
func (c *Set) Stream(ctx context.Context, log fetch.Log) (position.Stream, error) {
	stream, err := c.DB.Stream(ctx, c.Config.Kafka.Group, log.Name, log.ID)
	return stream, hold.Blame(hold.Postgres, err)
}

// columnsOf counts the columns of the tables that a topic goes to.
func (c *Set) columnsOf(topic string) (n int) {
	for _, r := range c.Of(topic) {
		if table := r.table.Load(); table != nil {
			n += len(table.Plan.Columns)
		}
	}
	return n
}

// CountsByRoute returns what each route has done so far.
func (c *Set) CountsByRoute() []Result {
	counts := make([]Result, len(c.Routes))
	for i, r := range c.Routes {
		counts[i] = Result{r.Config.Name, r.Config.Table, r.stats.total()}
		if table := r.table.Load(); table != nil {
			counts[i].Table = table.Name
		}
	}
	return counts
}

// Totals adds the routes' counts up.
func (c *Set) Totals() (total Counts) {
	for _, r := range c.Routes {
		total.add(r.stats.total())
	}
	return total
}

// Tables returns the routes' tables as they were last described.
func Tables(routes []*Route) []*sink.Table {
	tables := make([]*sink.Table, len(routes))
	for i, r := range routes {
		tables[i] = r.table.Load().Table
	}
	return tables
}

// Work returns the work of a pipeline that hands the routes' batches to process.
func (c *Set) Work(process func(context.Context, *fetch.Batch) error) fetch.Work {
	return fetch.Work{Process: process, Columns: c.columnsOf, Routes: func(topic string) int { return len(c.Of(topic)) }}
}
