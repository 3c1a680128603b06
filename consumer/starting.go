package consumer

import (
	"context"
	"errors"

	"oncesink/consumer/route"
	"oncesink/internal/hold"
)

// start gets Postgres ready. A table that the group has never loaded must work, since the configuration may be wrong.
// One that it has loaded is only held, if any other works: a restart must not make its trouble everybody's.
func (c *Consumer) start(ctx context.Context) error {
	var working []*route.Route
	describe := func(ctx context.Context) (err error) {
		if err := c.set.DB.Ping(ctx); err != nil {
			return hold.Blame(hold.Postgres, err)
		}
		working, err = c.eachRoute(ctx, c.set.Routes, func(r *route.Route, ctx context.Context) error {
			_, err := r.Reload(ctx)
			return err
		})
		return err
	}
	prepare := func(ctx context.Context) error {
		if _, err := c.eachRoute(ctx, working, (*route.Route).Prepare); err != nil {
			return err
		}
		return c.healer.NoteDefinitions(ctx)
	}
	for _, step := range []func(context.Context) error{describe, c.set.DB.Migrate, prepare} {
		if err := c.startStep(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// eachRoute takes the routes through a step of the start, and returns those that passed.
func (c *Consumer) eachRoute(ctx context.Context, routes []*route.Route, step func(*route.Route, context.Context) error) ([]*route.Route, error) {
	var passed []*route.Route
	var failures, fatal []error
	for _, r := range routes {
		err := step(r, ctx)
		if err == nil {
			passed = append(passed, r)
			continue
		}
		failures = append(failures, err)
		if loaded, _ := c.set.DB.HasLoaded(ctx, c.set.Config.Kafka.Group, r.Config.Table); !loaded {
			fatal = append(fatal, err)
		}
	}
	if len(passed) == 0 {
		fatal = failures
	}
	return passed, errors.Join(fatal...)
}
