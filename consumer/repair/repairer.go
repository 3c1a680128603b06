package repair

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/metrics"
	"oncesink/internal/retry"
)

// Repairer does work that has an end, beside the live group.
type Repairer struct {
	*route.Set
	// reader is nil where no broker is set, which only Retry can do without.
	reader *fetch.Reader
}

// New connects to Postgres and plans every route of cfg. It writes nothing. cfg may
// have been narrowed to some of all the routes: the tables of the others still count in their key spaces.
func New(ctx context.Context, cfg *config.Config, all []config.Route, log *zap.Logger) (*Repairer, error) {
	own := *cfg // a rate limit changes its batch size
	set, err := route.Open(ctx, &own, log, metrics.New())
	if err != nil {
		return nil, err
	}
	c := &Repairer{Set: set}
	if len(own.Kafka.Brokers) > 0 {
		if c.reader, err = fetch.NewReader(&own, log); err != nil {
			set.Close()
			return nil, err
		}
	}
	c.DB.Expect(all)
	if err := c.starting().Step(ctx, c.LoadTables); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close closes the connections.
func (c *Repairer) Close() {
	if c.reader != nil {
		c.reader.Close()
	}
	c.Set.Close()
}

func (c *Repairer) warn(err error) { c.Log.Warn("interrupted; trying again", zap.Error(err)) }

func (c *Repairer) starting() retry.Policy { return route.Starting(c.warn) }

// persist repeats an attempt through outages. It gives up when the cause needs
// a person, or when nothing has moved for outagePatience.
func (c *Repairer) persist(ctx context.Context, attempt func(context.Context) (moved bool, err error)) error {
	passing := func(err error) bool {
		return !route.NeedsPerson(err) && !errors.Is(err, fetch.ErrTopicRecreated) && !errors.Is(err, fetch.ErrStalled)
	}
	return retry.Policy{Passing: passing, Patience: fetch.OutagePatience, Failed: c.warn}.Do(ctx, attempt)
}
