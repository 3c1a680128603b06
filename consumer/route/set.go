package route

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
	"oncesink/sink/catalog"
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
	s := &Set{Config: cfg, Log: log, Metrics: m}
	if s.Connection, err = kafka.Options(cfg.Kafka, log); err != nil {
		return nil, err
	}
	if s.DB, err = sink.Open(ctx, cfg.Postgres); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if s.Cache, err = dedupe.Open(cfg.Redis, log); err != nil {
		return nil, err
	}
	s.DB.Expect(cfg.Routes)
	registry, err := decode.NewRegistry(cfg.Registry)
	if err != nil {
		return nil, err
	}
	for _, routeCfg := range cfg.Routes {
		r, err := newRoute(s, routeCfg, registry)
		if err != nil {
			return nil, fmt.Errorf("route %s: %w", routeCfg.Name, err)
		}
		s.Routes = append(s.Routes, r)
	}
	return s, nil
}

// LoadTables describes every route's table and plans for it. It writes nothing.
func (s *Set) LoadTables(ctx context.Context) error {
	if err := s.DB.Ping(ctx); err != nil {
		return hold.Blame(hold.Postgres, err)
	}
	var problems []error
	for _, r := range s.Routes {
		_, err := r.Reload(ctx)
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

// PrepareTables prepares every route's table.
func (s *Set) PrepareTables(ctx context.Context) error {
	for _, r := range s.Routes {
		if err := r.Prepare(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Close closes the connections.
func (s *Set) Close() {
	for _, r := range s.Routes {
		for _, p := range r.publishers {
			p.close()
		}
	}
	s.Cache.Close()
	s.DB.Close()
}

// Of returns the routes that read a topic.
func (s *Set) Of(topic string) []*Route {
	var routes []*Route
	for _, r := range s.Routes {
		if r.Config.Matches(topic) {
			routes = append(routes, r)
		}
	}
	return routes
}

// Stream returns the live group's reading of a topic.
func (s *Set) Stream(ctx context.Context, log fetch.Log) (position.Stream, error) {
	for _, r := range s.Of(log.Name) {
		if r.Config.Keep == config.KeepLast && log.ID == position.NoTopicID {
			return position.Stream{}, hold.Blame(hold.Postgres, catalog.Unsuitable("route %s: keep: last needs brokers that give topics ids "+
				"(Kafka 2.8 or later); without one, the records of a topic that is created again would look stale", r.Config.Name))
		}
		if log.Count > 1 || r.Config.TopicPattern != nil || slices.ContainsFunc(s.Routes, r.sharesTable) {
			r.spread.Store(true)
		}
	}
	stream, err := s.DB.Stream(ctx, s.Config.Kafka.Group, log.Name, log.ID)
	return stream, hold.Blame(hold.Postgres, err)
}

// CountsByRoute returns what each route has done so far.
func (s *Set) CountsByRoute() []Result {
	counts := make([]Result, len(s.Routes))
	for i, r := range s.Routes {
		counts[i] = Result{r.Config.Name, r.Config.Table, r.stats.total()}
		if table := r.table.Load(); table != nil {
			counts[i].Table = table.Name
		}
	}
	return counts
}

// Totals adds the routes' counts up.
func (s *Set) Totals() (total Counts) {
	for _, r := range s.Routes {
		total.Add(r.stats.total())
	}
	return total
}

// Tables returns the routes' tables as they were last described.
func Tables(routes []*Route) []*catalog.Table {
	tables := make([]*catalog.Table, len(routes))
	for i, r := range routes {
		tables[i] = r.table.Load().Table
	}
	return tables
}
