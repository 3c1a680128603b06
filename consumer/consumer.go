// Package consumer runs the consumer group: it fetches records, takes each batch
// through decoding, marking and writing, and commits offsets once Postgres has.
//
// There is one way to recover. Whatever fails, the partitions that it touched
// stop, drop what they have buffered, and start again from their checkpoints.
package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/dedupe"
	"oncesink/internal/decode"
	"oncesink/internal/kafka"
	"oncesink/internal/metrics"
	"oncesink/sink"
)

// startPatience is how long New waits for a Postgres that may be starting too.
const startPatience = 30 * time.Second

// Consumer holds the connections and the routes of one process.
type Consumer struct {
	cfg      *config.Config
	log      *zap.Logger
	metrics  *metrics.Metrics
	kafka    []kgo.Opt
	db       *sink.DB
	cache    *dedupe.Cache
	routes   []*route
	holds    holds
	watchdog watchdog
	// member is set once the process has connected to Kafka.
	member atomic.Pointer[member]
}

// New opens a Consumer, connects to Postgres and plans every route. It writes nothing.
func New(ctx context.Context, cfg *config.Config, log *zap.Logger, m *metrics.Metrics) (*Consumer, error) {
	return NewAmong(ctx, cfg, cfg.Routes, log, m)
}

// NewAmong is New for a configuration that was narrowed to some of all its
// routes. The tables of the others still count in their key spaces.
func NewAmong(ctx context.Context, cfg *config.Config, all []config.Route, log *zap.Logger, m *metrics.Metrics) (*Consumer, error) {
	c, err := Open(ctx, cfg, log, m)
	if err != nil {
		return nil, err
	}
	c.db.Expect(all)
	if err := c.patiently(ctx, c.loadTables); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Open prepares a Consumer for Run. It waits for no server, so its every error is a *config.Error.
func Open(ctx context.Context, cfg *config.Config, log *zap.Logger, m *metrics.Metrics) (_ *Consumer, err error) {
	defer func() { err = misconfigured(err) }()
	c := &Consumer{cfg: cfg, log: log, metrics: m, holds: holds{log: log, awaited: Postgres}}
	if c.kafka, err = kafka.Options(cfg.Kafka, log); err != nil {
		return nil, err
	}
	if c.db, err = sink.Open(ctx, cfg.Postgres); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if c.cache, err = dedupe.Open(cfg.Redis, log); err != nil {
		return nil, err
	}
	c.db.Expect(cfg.Routes)
	registry, err := decode.NewRegistry(cfg.Registry)
	if err != nil {
		return nil, err
	}
	for _, routeCfg := range cfg.Routes {
		r, err := newRoute(c, routeCfg, registry)
		if err != nil {
			return nil, fmt.Errorf("route %s: %w", routeCfg.Name, err)
		}
		c.routes = append(c.routes, r)
	}
	return c, nil
}

func misconfigured(err error) error {
	if err == nil {
		return nil
	}
	return &config.Error{Problems: []config.Problem{{Message: err.Error()}}}
}

func (c *Consumer) loadTables(ctx context.Context) error {
	if err := c.db.Ping(ctx); err != nil {
		return blame(Postgres, err)
	}
	var problems []error
	for _, r := range c.routes {
		_, err := r.reload(ctx)
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

// patiently repeats a step of the start for as long as Postgres may yet come.
func (c *Consumer) patiently(ctx context.Context, step func(context.Context) error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := step(ctx)
		if err != nil && !sink.Transient(err) {
			return struct{}{}, backoff.Permanent(err)
		}
		c.holds.set(startSubject, Postgres, err)
		return struct{}{}, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(startPatience))
	return err
}

// Run takes part in the group until ctx ends. It then finishes the batches in hand, commits and leaves the group.
func (c *Consumer) Run(ctx context.Context) error {
	if err := c.run(ctx, nil); ctx.Err() == nil {
		return err
	}
	return nil
}

func (c *Consumer) run(ctx context.Context, g *goal) error {
	for _, step := range []func(context.Context) error{c.loadTables, c.db.Migrate, c.prepareTables} {
		if err := c.patiently(ctx, step); err != nil {
			return err
		}
	}
	c.holds.await(Kafka)
	return c.sweepDuring(ctx, func() error { return c.runMember(ctx, g) })
}

// Close closes the connections.
func (c *Consumer) Close() {
	for _, r := range c.routes {
		for _, p := range r.publishers {
			p.close()
		}
	}
	c.cache.Close()
	c.db.Close()
}

func (c *Consumer) routesOf(topic string) []*route {
	var routes []*route
	for _, r := range c.routes {
		if r.cfg.Matches(topic) {
			routes = append(routes, r)
		}
	}
	return routes
}
