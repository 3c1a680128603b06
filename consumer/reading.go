package consumer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
	"oncesink/internal/retry"
	"oncesink/internal/wake"
	"oncesink/sink"
)

const (
	// inspectEvery is how often idle partitions are compared with their checkpoints.
	inspectEvery = 3 * time.Second
	// settleEvery is how often a stopped cursor's unfinished batches are looked at.
	settleEvery = 20 * time.Millisecond
)

// reading takes a topic's owned partitions to some of its tables, which share its fetches and its batches.
type reading struct {
	topic *topic
	// tables are positions among the topic's routes, in order.
	tables []int
	// wake is sent when a partition needs a cursor.
	wake   wake.Signal
	cancel context.CancelFunc

	// The rest is guarded by the topic's lock.
	tracks map[int32]*track
	flow   *fetch.Flow
	// ended is set once other readings have taken the tables over.
	ended bool
}

func (r *reading) routes() []*route.Route {
	routes := make([]*route.Route, len(r.tables))
	for i, table := range r.tables {
		routes[i] = r.topic.routes[table]
	}
	return routes
}

// subject names the reading where it is held.
func (r *reading) subject() string {
	subject := "topic " + r.topic.name
	if len(r.tables) == len(r.topic.routes) {
		return subject
	}
	var names []string
	for _, route := range r.routes() {
		names = append(names, route.Config.Name)
	}
	return subject + " for route " + strings.Join(names, ", ")
}

func (r *reading) notify(stopped bool) {
	if stopped {
		r.wake.Send()
	} else {
		r.topic.member.advanced.Send()
	}
}

// run keeps a cursor going on every owned partition. It is the only place that
// waits for Postgres on the group's behalf, so a rebalance never does.
func (r *reading) run(ctx context.Context) {
	t, m := r.topic, r.topic.member
	nextInspection := time.Now().Add(inspectEvery)
	var inspection error
	task := m.watchdog.NewTask("the loop of "+r.subject(), len(r.tables))
	defer task.End()
	for ctx.Err() == nil {
		task.Begin()
		s := r.survey()
		if r.splitFor(s.interrupted) {
			return
		}
		if s.interrupted != nil {
			m.Log.Warn("interrupted; reading on from the checkpoint", zap.String("topic", t.name), zap.Error(s.interrupted))
		}
		// Reported first: where attempts are slow to fail, there is always work due.
		if r.reportHold(cmp.Or(s.failure, inspection)); len(s.due) > 0 {
			if err := r.resume(ctx, s.due); err != nil && !r.splitFor(err) {
				r.failAll(s.due, err)
			}
			continue
		}
		if time.Now().After(nextInspection) {
			inspection, nextInspection = r.inspect(ctx), time.Now().Add(inspectEvery)
			r.rejoin()
			continue
		}
		select {
		case <-ctx.Done():
		case <-r.wake:
		case <-time.After(min(time.Until(nextInspection), s.lookAgain)):
		}
	}
}

func (r *reading) reportHold(failure error) {
	t := r.topic
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.ended {
		return
	}
	if len(r.tracks) == 0 {
		t.member.holds.forget(r.subject())
	} else {
		t.member.holds.set(r.subject(), hold.Postgres, failure)
	}
}

// survey is what a look at a reading's partitions found.
type survey struct {
	// due are to be resumed now, and lookAgain is the time until another may be.
	due       []*track
	lookAgain time.Duration
	// failure is why any is held, and interrupted why one has just stopped.
	failure, interrupted error
}

func (r *reading) survey() survey {
	t := r.topic
	t.mu.Lock()
	defer t.mu.Unlock()
	s := survey{lookAgain: inspectEvery}
	for _, k := range r.tracks {
		if k.released {
			continue
		}
		interrupted := k.observe(t.log.Partitions[k.id].End)
		if _, partial := errors.AsType[*route.PartialError](k.failure); partial {
			interrupted = k.failure
		}
		s.interrupted, s.failure = cmp.Or(s.interrupted, interrupted), cmp.Or(s.failure, k.failure)
		switch k.state(r.tables) {
		case resuming:
			s.due = append(s.due, k)
		case recovering:
			s.lookAgain = min(s.lookAgain, max(recoveredAfter-time.Since(k.resumedAt), retry.FirstPause))
		case settling:
			s.lookAgain = min(s.lookAgain, settleEvery)
		case waiting:
			s.lookAgain = min(s.lookAgain, time.Until(k.retryAt))
		case fetching:
		}
	}
	return s
}

func (r *reading) failAll(tracks []*track, err error) {
	r.topic.mu.Lock()
	defer r.topic.mu.Unlock()
	for _, k := range tracks {
		k.cursor = nil
		k.fail(err)
	}
}

// inspect stops the idle cursors whose checkpoints are not where they left them.
// With no record to write, nothing else would notice a restored database, or a
// partition that has lost its leader.
func (r *reading) inspect(ctx context.Context) error {
	t, m := r.topic, r.topic.member
	idle := map[*fetch.Cursor]position.Position{}
	var owned []int32
	t.mu.Lock()
	for id, k := range r.tracks {
		if owned = append(owned, id); k.cursor == nil {
			continue
		}
		if state := m.pipeline.State(k.cursor); !state.Stopped && state.Idle() {
			idle[k.cursor] = state.Stored
		}
	}
	t.mu.Unlock()
	if len(owned) == 0 {
		return nil
	}
	log, err := t.refreshLog(ctx)
	if err != nil {
		return err
	}
	if len(idle) > 0 {
		r.compareIdle(ctx, log, idle)
	}
	for _, id := range owned {
		if _, led := log.Partitions[id]; !led {
			return t.leaderless()
		}
	}
	return nil
}

func (r *reading) compareIdle(ctx context.Context, log fetch.Log, idle map[*fetch.Cursor]position.Position) {
	m := r.topic.member
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	var stored sink.Checkpoints
	stream, err := m.Stream(ctx, log)
	if err == nil {
		stored, err = m.Checkpoints(ctx, stream)
	}
	for c, at := range idle {
		m.pipeline.SawEnd(c, log.Partitions[c.Start.Partition].End)
		if now := m.pipeline.State(c); !now.Idle() || now.Stored != at {
			continue
		}
		cause := err
		for i, table := range r.tables {
			want := c.CheckpointAt(slices.MaxFunc([]position.Position{c.Stands[i], at}, byOffset))
			if err == nil && stored.Tables[table].Partitions[c.Start.Partition] != want {
				cause = sink.ErrCheckpointMoved
			}
		}
		if cause != nil {
			m.pipeline.Stop(c, hold.Blame(hold.Postgres, cause))
		}
	}
}
