package consumer

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/consumer/route"
	"oncesink/internal/hold"
	"oncesink/internal/logging"
	"oncesink/internal/metrics"
	"oncesink/internal/watchdog"
)

// Consumer is one member of a consumer group.
type Consumer struct {
	set      *route.Set
	healer   *route.Healer
	holds    holds
	watchdog *watchdog.Watchdog
	// unwatch takes the Consumer's gauges out of the metrics.
	unwatch func()
	// member is set once the process has connected to Kafka.
	member atomic.Pointer[member]
}

// Options connects a Consumer to the program that runs it. The zero value is ready to use.
type Options struct {
	// Logger is by default one that writes to standard error, as the configuration's Log says.
	Logger *zap.Logger
	// Registerer, unless it is nil, gets the metrics. Consumers that share one add up in the same series.
	Registerer prometheus.Registerer
}

// New prepares a Consumer for Run or CatchUp. It works on a copy of cfg, in which zero values have
// their defaults: see [config.Resolve]. It waits for no server, and a fault of cfg is a [*config.Error].
func New(cfg *config.Config, opts Options) (*Consumer, error) {
	cfg, err := config.Resolve(cfg)
	if err != nil {
		return nil, err
	}
	log := opts.Logger
	if log == nil {
		log = logging.To(os.Stderr, cfg.Log)
	}
	m, err := metrics.In(opts.Registerer)
	if err != nil {
		return nil, err
	}
	set, err := route.Open(context.Background(), cfg, log, m)
	if err != nil {
		return nil, err
	}
	c := &Consumer{set: set, healer: set.NewHealer(), holds: holds{log: log, awaited: hold.Postgres}}
	c.watchdog = watchdog.New(cfg.Postgres.Timeout + cfg.Redis.Timeout)
	c.unwatch = m.Watch(c.state)
	return c, nil
}

// startStep repeats a step of the start for as long as Postgres may yet come.
func (c *Consumer) startStep(ctx context.Context, step func(context.Context) error) error {
	err := route.Starting(func(err error) { c.holds.set(startSubject, hold.Postgres, err) }).Step(ctx, step)
	if err == nil {
		c.holds.set(startSubject, hold.Postgres, nil)
	}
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
	if err := c.start(ctx); err != nil {
		return err
	}
	c.holds.await(hold.Kafka)
	return c.set.SweepDuring(ctx, func() error { return c.runMember(ctx, g) })
}

// Close closes the connections.
func (c *Consumer) Close() {
	c.unwatch()
	c.set.Close()
}
