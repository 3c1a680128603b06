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

// A batch publishes its own entries before it counts as stored, and a partition's
// leftovers are published before it resumes. So an offset is committed only once its
// messages are in Kafka, and while Kafka takes none the outbox does not grow. Sweeps find
// what no partition's next owner would, such as the entries of an interrupted retry of dead letters.
const (
	sweepEvery = 15 * time.Second
	// lastSweepGrace is how long a member that stops lets the others publish their own entries.
	lastSweepGrace   = 500 * time.Millisecond
	lastSweepTimeout = 4 * time.Second
)

// deliver publishes entries, and takes each out of the outbox once Kafka has it.
func (r *Route) deliver(ctx context.Context, entries []sink.OutboxEntry) error {
	if len(entries) == 0 {
		return nil
	}
	defer r.stats.timed("publish", time.Now())
	outbox := r.db.Outbox()
	for _, entry := range entries {
		topic := entry.Kind.Topic(r.Config)
		packed, err := outbox.Read(ctx, entry)
		if err != nil {
			return hold.Blame(hold.Postgres, err)
		}
		if packed == nil {
			continue
		}
		messages, err := message.Unpack(packed, topic)
		if err != nil {
			return hold.Blame(hold.Postgres, fmt.Errorf("the outbox's row %s is damaged: %w", entry, err))
		}
		if err := r.publish(ctx, entry.Kind, messages); err != nil {
			return hold.Blame(hold.Kafka, fmt.Errorf("route %s: publish to the topic %s (%s): %w", r.Config.Name, topic, entry.Kind, err))
		}
		if err := outbox.Remove(ctx, entry); err != nil {
			return hold.Blame(hold.Postgres, err)
		}
	}
	return nil
}

func (r *Route) publish(ctx context.Context, kind sink.MessageKind, messages []*kgo.Record) error {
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

// leftovers lists the route's entries.
func (r *Route) leftovers(ctx context.Context) ([]sink.OutboxEntry, error) {
	if !r.Config.Publishes() || r.table.Load() == nil {
		return nil, nil
	}
	entries, err := r.db.Outbox().Entries(ctx, r.Group, r.Table())
	return entries, hold.Blame(hold.Postgres, err)
}

// DeliverLeftovers publishes what was committed for the partitions and not published.
// It must follow their claim, so that no earlier owner can still add to that.
func (r *Route) DeliverLeftovers(ctx context.Context, topic string, partitions []int32) error {
	entries, err := r.leftovers(ctx)
	if err != nil {
		return err
	}
	return r.deliver(ctx, slices.DeleteFunc(entries, func(e sink.OutboxEntry) bool {
		return e.Topic != topic || !slices.ContainsFunc(e.Partitions, func(id int32) bool { return slices.Contains(partitions, id) })
	}))
}

// DeliverAll publishes all of the route's entries.
func (r *Route) DeliverAll(ctx context.Context) error {
	entries, err := r.leftovers(ctx)
	if err != nil {
		return err
	}
	return r.deliver(ctx, entries)
}

// sweep publishes the entries that stay in the outbox for all of grace.
func (s *Set) sweep(ctx context.Context, grace time.Duration) error {
	entries := make([][]sink.OutboxEntry, len(s.Routes))
	var errs []error
	for i, r := range s.Routes {
		var err error
		entries[i], err = r.leftovers(ctx)
		errs = append(errs, err)
	}
	if len(slices.Concat(entries...)) > 0 {
		wake.Sleep(ctx, grace)
		for i, r := range s.Routes {
			errs = append(errs, r.deliver(ctx, entries[i]))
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
