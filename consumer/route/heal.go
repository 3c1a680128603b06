package route

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/consumer/fetch"
	"oncesink/internal/wake"
	"oncesink/sink/admin"
	"oncesink/sink/catalog"
)

const (
	healEvery = time.Second
	// definitionsEvery spaces the look for tables that have changed.
	definitionsEvery = 3 * time.Second
	// After each piece of work the healer rests this many times as long, so it takes a tenth of one connection's time at most.
	// Where letters did heal, it rests only as long as it worked.
	restFactor = 9
	// healBatch keeps a retry small beside the live batches.
	healBatch = 5000
)

// Healer retries the dead letters that time, or a change of their table, can mend. It serves one goroutine at a time.
type Healer struct {
	set      *Set
	schedule admin.Schedule
	// sizes keeps each table's retries small enough to finish.
	sizes map[string]fetch.SizeLimit
	// warned is set once the lack of the grant has been logged.
	warned bool
}

// NewHealer returns a healer for the routes.
func (s *Set) NewHealer() *Healer {
	return &Healer{set: s, schedule: admin.Schedule{DB: s.DB, Group: s.Config.Kafka.Group}, sizes: map[string]fetch.SizeLimit{}}
}

// tables returns those that have been described, each once.
func (h *Healer) tables() (tables []*catalog.Table) {
	for _, r := range h.set.Routes {
		if t := r.Table(); t != nil && !slices.ContainsFunc(tables, func(other *catalog.Table) bool { return other.Name == t.Name }) {
			tables = append(tables, t)
		}
	}
	return tables
}

// NoteDefinitions records how the tables are defined. Called before the first write, it keeps that write's letters from a needless retry.
func (h *Healer) NoteDefinitions(ctx context.Context) error {
	return h.schedule.NoteDefinitions(ctx, h.tables())
}

// Run heals until ctx ends. What fails is tried again later: the loops that read the topics report its causes.
func (h *Healer) Run(ctx context.Context) {
	failed := func(err error) {
		if err != nil && ctx.Err() == nil {
			h.set.Log.Debug("could not retry dead letters", zap.Error(err))
		}
	}
	var nextDefinitions time.Time
	// restUntil is kept by table, so that one which is locked does not hold back the others' letters.
	restUntil := map[string]time.Time{}
	for pause := healEvery; wake.Sleep(ctx, pause); {
		pause = healEvery
		if began := time.Now(); began.After(nextDefinitions) {
			failed(h.NoteDefinitions(ctx))
			more, err := h.schedule.FollowChanges(ctx, h.tables())
			failed(err)
			rest := restFactor * time.Since(began)
			if !more {
				rest = max(rest, definitionsEvery)
			}
			nextDefinitions = time.Now().Add(rest)
		}
		due, err := h.due(ctx)
		failed(err)
		for _, d := range due {
			began := time.Now()
			if began.Before(restUntil[d.Table]) {
				continue
			}
			tried, healed, err := h.retry(ctx, d, time.Time{})
			failed(err)
			rest := restFactor * time.Since(began)
			if healed > 0 {
				rest = time.Since(began)
			}
			if err != nil {
				restUntil[d.Table] = time.Now().Add(rest)
			} else if wake.Sleep(ctx, rest) && tried == h.limits(d.Table).MaxRecords {
				pause = 0
			}
		}
	}
}

// Finish retries every letter that waits, at once, and again for as long as that heals any: a parent may have been a letter itself.
func (h *Healer) Finish(ctx context.Context) error {
	tables := h.tables()
	if err := h.NoteDefinitions(ctx); err != nil {
		return err
	}
	for more := true; more; {
		var err error
		if more, err = h.schedule.FollowChanges(ctx, tables); err != nil {
			return err
		}
		if more && !wake.Sleep(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
	}
	for {
		healed, err := h.retryAll(ctx)
		if err != nil || healed == 0 {
			return err
		}
	}
}

// retryAll tries each letter that waits once.
func (h *Healer) retryAll(ctx context.Context) (healed int, err error) {
	if err := h.schedule.Hasten(ctx, h.tables()); err != nil {
		return 0, err
	}
	due, err := h.due(ctx)
	if err != nil || len(due) == 0 {
		return 0, err
	}
	began, err := h.schedule.Now(ctx)
	if err != nil {
		return 0, err
	}
	for _, d := range due {
		var failure error
		for tried := 1; tried > 0 && failure == nil; {
			var n int
			tried, n, failure = h.retry(ctx, d, began)
			healed += n
		}
		err = cmp.Or(err, failure) // one table's failure does not cost the others their turn
	}
	return healed, err
}

// due returns the letters that are due and that a route reads, or none where the role may not remove them.
func (h *Healer) due(ctx context.Context) ([]admin.Due, error) {
	due, permitted, err := h.schedule.Due(ctx, h.tables())
	due = slices.DeleteFunc(due, func(d admin.Due) bool { return h.routeOf(d) == nil })
	if len(due) == 0 || permitted {
		return due, err
	}
	if !h.warned {
		h.warned = true
		h.set.Log.Warn("dead letters that may have healed are not retried; the role lacks DELETE on oncesink.dead_letters")
	}
	return nil, err
}

func (h *Healer) routeOf(d admin.Due) *Route {
	for _, r := range h.set.Of(d.Stream.Topic) {
		if table := r.Table(); table != nil && table.Name == d.Table {
			return r
		}
	}
	return nil
}

func (h *Healer) limits(table string) config.Batch {
	limits := h.set.Config.Batch
	limits.MaxRecords, limits.MaxBytes = h.sizes[table].Limit(min(limits.MaxRecords, healBatch)), limits.MaxBytes/4+1
	return limits
}

// retry tries one batch of the letters that were due at a time, or that are due now if it is zero.
func (h *Healer) retry(ctx context.Context, d admin.Due, at time.Time) (tried, healed int, err error) {
	r := h.routeOf(d)
	if r == nil {
		return 0, 0, nil
	}
	taken, err := h.schedule.Take(ctx, d, at, h.limits(d.Table))
	if err != nil || len(taken.Letters) == 0 {
		return 0, 0, err
	}
	began := time.Now()
	healed, err = r.retry(ctx, d.Stream, taken.Letters, true)
	h.sizes[d.Table] = h.sizes[d.Table].After(len(taken.Letters), time.Since(began), err)
	if err != nil {
		return 0, 0, err
	}
	return len(taken.Letters), healed, h.schedule.PutBack(ctx, r.Table(), taken)
}
