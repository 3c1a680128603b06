package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/internal/message"
	"oncesink/sink"
)

// A batch publishes its own parcels before it counts as stored, and a partition's
// leftovers are published before it resumes. So offsets are committed only behind
// answers, and while Kafka takes none the outbox does not grow. Sweeps find what is
// left by those who never come back, such as an interrupted retry of dead letters.
const (
	sweepEvery = 15 * time.Second
	// lastSweepGrace is how long a member that stops lets the others publish their own parcels.
	lastSweepGrace   = 500 * time.Millisecond
	lastSweepTimeout = 4 * time.Second
)

// deliver publishes parcels, and takes each out of the outbox once Kafka has it.
func (r *route) deliver(ctx context.Context, parcels []sink.Parcel) error {
	if len(parcels) == 0 {
		return nil
	}
	defer r.stats.timed("publish", time.Now())
	table := r.table.Load()
	for _, parcel := range parcels {
		messages, err := table.Unpack(ctx, parcel)
		if err != nil {
			return blame(Postgres, err)
		}
		if err := r.publish(ctx, parcel.Kind, messages); err != nil {
			return blame(Kafka, fmt.Errorf("route %s: publish to the topic %s (%s): %w", r.cfg.Name, parcel.Kind.Topic(r.cfg), parcel.Kind, err))
		}
		if err := table.Delivered(ctx, parcel); err != nil {
			return blame(Postgres, err)
		}
	}
	return nil
}

func (r *route) publish(ctx context.Context, kind sink.ParcelKind, messages []*kgo.Record) error {
	shrink := message.ShrinkOutcome
	if kind == sink.DeadLetters {
		shrink = message.ShrinkDeadLetter
	}
	shrunk := map[*kgo.Record]bool{}
	err := r.publishers[kind].send(ctx, messages, func(m *kgo.Record) bool {
		shrunk[m] = true
		return shrink(m)
	})
	if err == nil && len(shrunk) > 0 {
		r.log.Warn("messages were too large for their topic and went with parts omitted; raise its max.message.bytes",
			zap.String("topic", kind.Topic(r.cfg)), zap.Int("count", len(shrunk)))
	}
	return err
}

// leftovers lists the route's parcels.
func (r *route) leftovers(ctx context.Context) ([]sink.Parcel, error) {
	if !r.cfg.Publishes() {
		return nil, nil
	}
	parcels, err := r.table.Load().Parcels(ctx, r.group)
	return parcels, blame(Postgres, err)
}

// deliverLeftovers publishes what was committed for the partitions and not published.
// It follows their claim, so no earlier owner can still add to that.
func (t *topic) deliverLeftovers(ctx context.Context, partitions []int32) error {
	for _, r := range t.routes {
		parcels, err := r.leftovers(ctx)
		if err != nil {
			return err
		}
		parcels = slices.DeleteFunc(parcels, func(p sink.Parcel) bool {
			return p.Topic != t.name || !slices.ContainsFunc(p.Partitions, func(id int32) bool { return slices.Contains(partitions, id) })
		})
		if err := r.deliver(ctx, parcels); err != nil {
			return err
		}
	}
	return nil
}

// deliverAll publishes all of the route's parcels.
func (r *route) deliverAll(ctx context.Context) error {
	parcels, err := r.leftovers(ctx)
	if err != nil {
		return err
	}
	return r.deliver(ctx, parcels)
}

// sweep publishes the parcels that stay in the outbox for all of grace.
func (c *Consumer) sweep(ctx context.Context, grace time.Duration) error {
	parcels := make([][]sink.Parcel, len(c.routes))
	var errs []error
	for i, r := range c.routes {
		var err error
		parcels[i], err = r.leftovers(ctx)
		errs = append(errs, err)
	}
	if len(slices.Concat(parcels...)) > 0 {
		sleep(ctx, grace)
		for i, r := range c.routes {
			errs = append(errs, r.deliver(ctx, parcels[i]))
		}
	}
	return errors.Join(errs...)
}

// sweepDuring sweeps while member runs, and once more when it has ended.
func (c *Consumer) sweepDuring(ctx context.Context, member func() error) error {
	if !slices.ContainsFunc(c.cfg.Routes, config.Route.Publishes) {
		return member()
	}
	sweepCtx, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for sleep(sweepCtx, sweepEvery) {
			if err := c.sweep(sweepCtx, kafkaTimeout); err != nil && sweepCtx.Err() == nil {
				c.log.Warn("messages wait in the outbox", zap.Error(err))
			}
		}
	}()
	err := member()
	stop()
	<-stopped

	lastCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSweepTimeout)
	defer cancel()
	if err := c.sweep(lastCtx, lastSweepGrace); err != nil {
		c.log.Warn("messages may be left in the outbox; the next member publishes them", zap.Error(err))
	}
	return err
}
