package route

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/message"
	"oncesink/internal/wake"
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
func (r *Route) deliver(ctx context.Context, parcels []sink.Parcel) error {
	if len(parcels) == 0 {
		return nil
	}
	defer r.stats.timed("publish", time.Now())
	table := r.table.Load()
	for _, parcel := range parcels {
		messages, err := table.Unpack(ctx, parcel)
		if err != nil {
			return hold.Blame(hold.Postgres, err)
		}
		if err := r.publish(ctx, parcel.Kind, messages); err != nil {
			return hold.Blame(hold.Kafka, fmt.Errorf("route %s: publish to the topic %s (%s): %w", r.Config.Name, parcel.Kind.Topic(r.Config), parcel.Kind, err))
		}
		if err := table.Delivered(ctx, parcel); err != nil {
			return hold.Blame(hold.Postgres, err)
		}
	}
	return nil
}

func (r *Route) publish(ctx context.Context, kind sink.ParcelKind, messages []*kgo.Record) error {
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
		r.Log.Warn("messages were too large for their topic and went with parts omitted; raise its max.message.bytes",
			zap.String("topic", kind.Topic(r.Config)), zap.Int("count", len(shrunk)))
	}
	return err
}

// leftovers lists the route's parcels.
func (r *Route) leftovers(ctx context.Context) ([]sink.Parcel, error) {
	if !r.Config.Publishes() || r.table.Load() == nil {
		return nil, nil
	}
	parcels, err := r.table.Load().Parcels(ctx, r.Group)
	return parcels, hold.Blame(hold.Postgres, err)
}

// DeliverLeftovers publishes what was committed for the partitions and not published.
// It must follow their claim, so that no earlier owner can still add to that.
func (r *Route) DeliverLeftovers(ctx context.Context, topic string, partitions []int32) error {
	parcels, err := r.leftovers(ctx)
	if err != nil {
		return err
	}
	return r.deliver(ctx, slices.DeleteFunc(parcels, func(p sink.Parcel) bool {
		return p.Topic != topic || !slices.ContainsFunc(p.Partitions, func(id int32) bool { return slices.Contains(partitions, id) })
	}))
}

// DeliverAll publishes all of the route's parcels.
func (r *Route) DeliverAll(ctx context.Context) error {
	parcels, err := r.leftovers(ctx)
	if err != nil {
		return err
	}
	return r.deliver(ctx, parcels)
}

// sweep publishes the parcels that stay in the outbox for all of grace.
func (s *Set) sweep(ctx context.Context, grace time.Duration) error {
	parcels := make([][]sink.Parcel, len(s.Routes))
	var errs []error
	for i, r := range s.Routes {
		var err error
		parcels[i], err = r.leftovers(ctx)
		errs = append(errs, err)
	}
	if len(slices.Concat(parcels...)) > 0 {
		wake.Sleep(ctx, grace)
		for i, r := range s.Routes {
			errs = append(errs, r.deliver(ctx, parcels[i]))
		}
	}
	return errors.Join(errs...)
}

// SweepDuring sweeps while member runs, and once more when it has ended.
func (s *Set) SweepDuring(ctx context.Context, member func() error) error {
	if !slices.ContainsFunc(s.Config.Routes, config.Route.Publishes) {
		return member()
	}
	sweepCtx, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for wake.Sleep(sweepCtx, sweepEvery) {
			if err := s.sweep(sweepCtx, kafka.Timeout); err != nil && sweepCtx.Err() == nil {
				s.Log.Warn("messages wait in the outbox", zap.Error(err))
			}
		}
	}()
	err := member()
	stop()
	<-stopped

	lastCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSweepTimeout)
	defer cancel()
	if err := s.sweep(lastCtx, lastSweepGrace); err != nil {
		s.Log.Warn("messages may be left in the outbox; the next member publishes them", zap.Error(err))
	}
	return err
}
