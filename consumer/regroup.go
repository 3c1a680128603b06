package consumer

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"go.uber.org/zap"

	"oncesink/consumer/route"
	"oncesink/internal/wake"
)

// A topic's tables are read together, so that a record is fetched and decoded once. A table that fails
// while the others work, or is far behind them, is split off into a reading of its own. There it
// keeps nobody waiting, and catches up from its own checkpoints. Once it has, it rejoins the others.

// The distances are in offsets, summed over the partitions. A reading that has just rejoined is not far behind.
const (
	rejoinDistance = 5_000
	splitDistance  = 20_000
)

var errFarBehind = errors.New("the table is far behind the topic's others")

// apartError is a reason to read some of a reading's tables apart from the rest.
type apartError struct {
	tables []int
	cause  error
}

func (e *apartError) Error() string { return e.cause.Error() }
func (e *apartError) Unwrap() error { return e.cause }

// eachTable does a step for each of the reading's tables. If only some fail, the error is an *apartError.
func (r *reading) eachTable(step func(table int) error) error {
	var apart apartError
	for _, table := range r.tables {
		if err := step(table); err != nil {
			apart.tables, apart.cause = append(apart.tables, table), cmp.Or(apart.cause, err)
		}
	}
	if len(apart.tables) == 0 || len(apart.tables) == len(r.tables) {
		return apart.cause
	}
	return &apart
}

// splitFor splits the reading in two, which ends it, if err is the fault of only some of its tables.
func (r *reading) splitFor(err error) bool {
	t := r.topic
	var apart, rest []int
	partial, inBatch := errors.AsType[*route.PartialError](err)
	named, inResume := errors.AsType[*apartError](err)
	for _, table := range r.tables {
		if inResume && slices.Contains(named.tables, table) || inBatch && slices.Contains(partial.Failed, t.routes[table]) {
			apart = append(apart, table)
		} else {
			rest = append(rest, table)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(apart) == 0 || r.ended {
		return false
	}
	for _, table := range apart {
		t.routes[table].Log.Warn("reading the table apart, so that the topic's others go on", zap.String("topic", t.name), zap.Error(err))
	}
	t.regroup([]*reading{r}, rest, apart)
	if !errors.Is(err, errFarBehind) {
		// The failure goes with the tables, so that they rejoin only once they have shown that they work.
		for _, k := range t.readings[len(t.readings)-1].tracks {
			k.fail(err)
		}
	}
	return true
}

// rejoin merges the reading with another, which ends both, if they work and stand close together.
func (r *reading) rejoin() {
	t := r.topic
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, other := range t.readings {
		if other != r && !r.ended && r.beside(other) {
			t.member.Log.Info("reading the tables together again", zap.String("topic", t.name))
			t.regroup([]*reading{r, other}, slices.Sorted(slices.Values(slices.Concat(r.tables, other.tables))))
			return
		}
	}
}

func (r *reading) beside(other *reading) bool {
	var distance int64
	for id, k := range r.tracks {
		if k.state(r.tables) != fetching || other.tracks[id].state(other.tables) != fetching {
			return false
		}
		gap := k.progressOf(r.tables[0]).Stored.Offset - k.progressOf(other.tables[0]).Stored.Offset
		distance += max(gap, -gap)
	}
	return distance <= rejoinDistance
}

// regroup ends readings, and appends one for each group of their tables. The caller holds the lock.
func (t *topic) regroup(old []*reading, groups ...[]int) {
	m := t.member
	for _, r := range old {
		r.ended = true
		r.cancel()
		m.holds.forget(r.subject())
		for _, k := range r.tracks {
			if k.cursor != nil {
				m.pipeline.Stop(k.cursor, nil)
			}
		}
	}
	t.readings = slices.DeleteFunc(t.readings, func(r *reading) bool { return r.ended })
	for _, tables := range groups {
		ctx, cancel := context.WithCancel(m.ctx)
		r := &reading{topic: t, tables: tables, wake: wake.NewSignal(), cancel: cancel, tracks: map[int32]*track{}}
		for id, p := range t.owned {
			r.tracks[id] = &track{partition: p}
		}
		t.readings = append(t.readings, r)
		m.running.Go(func() { r.run(ctx) })
	}
}
