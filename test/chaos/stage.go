package main

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"oncesink/test/chaos/checker"
)

const (
	// patience is how long anything may take before it counts as stuck for good.
	patience      = 3 * time.Minute
	progressEvery = 30 * time.Second
)

var errStalled = errors.New("stalled")

// stage is one scenario, with its own Postgres, Redis, topics and members.
type stage struct {
	*suite
	scenario scenario
	db       *database
	cache    *cache
	group    *group
	producer *producer
	watcher  *watcher
	// applied counts the scenario's faults.
	applied atomic.Int64
}

// play runs a scenario from empty servers to the checker's verdict.
func (u *suite) play(ctx context.Context, sc scenario, alone []fault) (err error) {
	s := &stage{suite: u, scenario: sc, db: &database{}}
	s.producer = &producer{stage: s, rng: s.random("producer")}
	s.watcher = &watcher{stage: s, moved: map[topicPartition]time.Time{}, samples: map[string][]sample{}}
	s.group = &group{stage: s, configFile: filepath.Join(u.logs, sc.String()+".yaml")}
	if s.group.log, err = os.Create(filepath.Join(u.logs, sc.String()+".log")); err != nil {
		return err
	}
	defer s.group.log.Close()
	s.db.log = s.group.log
	defer s.db.close()
	if err := s.db.start(ctx); err != nil {
		return err
	}
	if s.cache, err = startCache(ctx, sc.redis); err != nil {
		return err
	}
	defer s.cache.Close()
	if err := s.createTopics(ctx); err != nil {
		return err
	}
	if err := os.WriteFile(s.group.configFile, []byte(sc.config(u.kafka.Brokers, s.db.memberURL(), s.cache.url)), 0o600); err != nil {
		return err
	}
	if err := s.load(ctx, alone); err != nil {
		return err
	}
	return s.check(ctx)
}

func (s *stage) createTopics(ctx context.Context) (err error) {
	for _, r := range routes {
		err = errors.Join(err, s.kafka.CreateTopic(ctx, s.scenario.topic(r), int(r.partitions), nil))
		if r.outcomes {
			err = errors.Join(err, s.kafka.CreateTopic(ctx, s.scenario.outcomes(r), int(r.partitions), nil))
		}
	}
	return err
}

// load produces through the faults, and then lets the members finish and stops them.
func (s *stage) load(ctx context.Context, alone []fault) error {
	defer s.group.close()
	for seat := range groupSize {
		if err := s.group.start(seat); err != nil {
			return err
		}
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watching.Go(func() { s.watcher.followCheckpoints(ctx) })
	watching.Go(func() { s.watcher.followCommits(ctx) })
	watching.Go(func() {
		for ; ctx.Err() == nil; pause(ctx, time.Second) {
			s.tally.memory(s.group.memory())
		}
	})
	watching.Go(func() {
		for pause(ctx, progressEvery); ctx.Err() == nil; pause(ctx, progressEvery) {
			s.logf("%d faults and %d records so far", s.applied.Load(), s.producer.sent.Load())
		}
	})

	work, workCtx := errgroup.WithContext(ctx)
	calm := make(chan struct{})
	work.Go(func() error { return s.producer.run(workCtx, calm) })
	work.Go(func() error {
		defer close(calm)
		if err := s.applyAlone(workCtx, alone); err != nil {
			return err
		}
		return s.applyMixed(workCtx)
	})
	if err := work.Wait(); err != nil {
		return err
	}

	// A backlog may take any time, as long as it shrinks.
	for done := false; !done; {
		since := time.Now()
		err := s.await(ctx, "the group to catch up", func() bool {
			done = s.watcher.caughtUp(ctx)
			return done || s.watcher.movedSince(since) > 0
		})
		if err != nil {
			return err
		}
	}
	for seat := range groupSize {
		if err := s.group.stop(ctx, seat, syscall.SIGTERM); err != nil {
			return err
		}
	}
	return nil
}

// applyAlone gives each fault a healthy group, and times the recovery from it.
func (s *stage) applyAlone(ctx context.Context, alone []fault) error {
	if _, err := s.watcher.awaitRecovery(ctx); err != nil {
		return err
	}
	rng := s.random("alone")
	for _, f := range alone {
		applied, err := false, error(nil)
		for try := 0; try < 3 && !applied; try++ {
			if applied, err = s.apply(ctx, f, rng); err != nil {
				return err
			}
		}
		took, err := s.watcher.awaitRecovery(ctx)
		if err != nil {
			return fmt.Errorf("after %s: %w", f, err)
		}
		if applied {
			s.tally.recovered(f.String(), took)
			s.logf("%s: every partition moved within %.1f s", f, took.Seconds())
		}
	}
	return nil
}

// applyMixed breaks all targets side by side, until the scenario has had its share of faults and records.
func (s *stage) applyMixed(ctx context.Context) error {
	share := int64(len(s.options.scenarios))
	enough := func() bool {
		return s.applied.Load()*share >= int64(s.options.faults) && s.producer.sent.Load()*share >= int64(s.options.records)
	}
	lanes, lanesCtx := errgroup.WithContext(ctx)
	for _, target := range targets {
		among := slices.DeleteFunc(s.options.faultsFor(s.scenario), func(f fault) bool { return f.target != target || f.weight == 0 })
		order, details := s.random("order "+target), s.random("details "+target)
		lanes.Go(func() error {
			// A target whose faults keep missing is given up; the run then fails if it falls short.
			for lastHit := time.Now(); len(among) > 0 && !enough() && time.Since(lastHit) < patience; {
				applied, err := s.apply(lanesCtx, draw(order, among), details)
				if err != nil {
					return err
				}
				if applied {
					lastHit = time.Now()
				}
				pause(lanesCtx, between(order, 0, gaps[target]))
			}
			return nil
		})
	}
	if err := lanes.Wait(); err != nil {
		return err
	}
	took, err := s.watcher.awaitRecovery(ctx)
	s.tally.recovered(afterMixed, took)
	s.logf("%d faults in all: every partition moved within %.1f s of the last", s.applied.Load(), took.Seconds())
	return err
}

// gaps holds the longest rest that each target gets between two mixed faults.
var gaps = map[string]time.Duration{"member": 2 * time.Second, "postgres": time.Second, "redis": time.Second, "kafka": 2 * time.Second}

// apply starts a fault the moment that it sees rows being committed.
func (s *stage) apply(ctx context.Context, f fault, rng *rand.Rand) (applied bool, err error) {
	if err := s.watcher.awaitRows(ctx); err != nil {
		return false, err
	}
	s.trace("%s begins", f)
	overlapping := s.tally.begin()
	err = f.apply(ctx, s, rng)
	s.tally.end(f, err == nil, overlapping)
	switch {
	case err == nil:
		s.trace("%s ends", f)
		s.applied.Add(1)
		return true, nil
	case errors.Is(err, errMissed):
		s.trace("%s: %v", f, err)
		return false, nil
	}
	return false, fmt.Errorf("%s: %w", f, err)
}

func (s *stage) check(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, s.db.primary.Load().URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, r := range routes {
		counts, err := checker.Check(ctx, conn, checker.Subject{
			Brokers: s.kafka.Brokers, Topic: s.scenario.topic(r), Table: r.table, Outcomes: s.scenario.outcomes(r), Rewound: s.db.rewound,
		}, s.reportOn(r))
		if err != nil {
			return err
		}
		s.tally.checked(r.table, counts)
	}
	s.tally.aborted += int(s.producer.aborted.Load())
	s.logf("checked")
	return nil
}

func (s *stage) checkDoubles(ctx context.Context, r route) error {
	conn, err := pgx.Connect(ctx, s.db.primary.Load().URL)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return checker.CheckDoubles(ctx, conn, r.table, s.reportOn(r))
}

func (s *stage) reportOn(r route) checker.Report {
	return func(rule checker.Rule, detail string) { s.violation(rule, r.table+": "+detail) }
}

// await polls cond, and reports a stall if patience runs out.
func (s *stage) await(ctx context.Context, what string, cond func() bool) error {
	for deadline := time.Now().Add(patience); !cond(); pause(ctx, 20*time.Millisecond) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if time.Now().After(deadline) {
			s.violation(stall, fmt.Sprintf("waited %s for %s", patience, what))
			return errStalled
		}
	}
	return nil
}

// random returns a stream of its own for each purpose, so that the timing of one cannot change another's draws.
func (s *stage) random(purpose string) *rand.Rand {
	h := fnv.New64a()
	fmt.Fprint(h, s.scenario, purpose)
	return rand.New(rand.NewPCG(s.options.seed, h.Sum64()))
}

func (s *stage) violation(rule checker.Rule, detail string) {
	if s.tally.violation(rule) <= examplesShown {
		s.logf("VIOLATION, %s: %s", rule, detail)
	}
}

// trace puts a line among the members' own.
func (s *stage) trace(format string, args ...any) {
	fmt.Fprintf(s.group.log, "suite: %s %s\n", time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func (s *stage) logf(format string, args ...any) {
	s.trace(format, args...)
	fmt.Fprintf(os.Stderr, "%4.0f s  %s: %s\n", time.Since(s.started).Seconds(), s.scenario, fmt.Sprintf(format, args...))
}
