package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"slices"
	"strings"
	"time"
)

// runTimeout bounds one run, with its preparation.
const runTimeout = 20 * time.Minute

// measureAll runs every load once, then every load again, so that a slow spell
// of the machine falls on all alike. A load that fails does not stop the others.
func (b *bench) measureAll(ctx context.Context, chosen []*load) (results []*result, failures error) {
	for _, l := range chosen {
		results = append(results, &result{Name: l.name, About: l.about, Records: b.recordsOf(l)})
	}
	for round := 1; round <= b.runs; round++ {
		for i, l := range chosen {
			failures = errors.Join(failures, results[i].run(ctx, round, func(ctx context.Context) (sample, error) { return b.measure(ctx, l) }))
		}
	}
	for i, l := range chosen {
		for _, t := range l.targets {
			results[i].Verdicts = append(results[i].Verdicts, t.judge(results[i], results))
		}
	}
	return results, errors.Join(failures, ctx.Err())
}

// run adds a run to the result. One that fails voids the result.
func (r *result) run(ctx context.Context, round int, measure func(context.Context) (sample, error)) error {
	if r.Error != "" || ctx.Err() != nil {
		return nil
	}
	bounded, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	s, err := measure(bounded)
	switch {
	case ctx.Err() != nil:
		return nil
	case err != nil:
		r.Error, r.Median = err.Error(), nil
		log.Printf("%s: run %d failed", r.Name, round)
		return fmt.Errorf("%s: %w", r.Name, err)
	}
	r.add(s)
	log.Printf("%s: run %d: %s s, %s records/s", r.Name, round, s.show(seconds), s.show(rate))
	return nil
}

// measure runs a load once, after its limit if a target refers to that.
func (b *bench) measure(ctx context.Context, l *load) (sample, error) {
	t, err := b.newTrial(ctx, l)
	if err != nil {
		return nil, err
	}
	var limit sample
	if slices.ContainsFunc(l.targets, func(t target) bool { return t.figure == shareOfLimit }) {
		if limit, err = t.copyLimit(ctx); err != nil {
			return nil, err
		}
	}
	s, err := t.run(ctx)
	if err == nil && limit != nil {
		s[limitRate], s[limitCPU] = limit[rate], limit[postgresCPU]
	}
	return s, err
}

// copyLimit times a bare COPY of the distinct rows into a fresh table.
func (t *trial) copyLimit(ctx context.Context) (sample, error) {
	if err := t.reset(ctx, t.stream.Shape.CreateTable(table)); err != nil {
		return nil, err
	}
	m := t.startMeter()
	err := t.reference.rows.Copy(ctx, t.postgres.URL, table)
	return m.read(time.Now()), err
}

// run prepares the servers, times oncesink, and checks what it has left.
func (t *trial) run(ctx context.Context) (sample, error) {
	if err := t.prepare(ctx); err != nil {
		return nil, err
	}
	timed := t.timeGroup
	if t.command != nil {
		timed = t.timeCommand
	} else if t.trickle > 0 {
		timed = t.timeTrickle
	}
	logged := len(t.postgres.Log())
	redis, err := t.watchRedis(ctx)
	if err != nil {
		return nil, err
	}
	t.access.setRoundTrip(t.roundTrip)
	s, err := timed(ctx)
	t.access.setRoundTrip(0)
	if err != nil {
		return nil, err
	}

	serverLog := strings.ToLower(t.postgres.Log()[logged:])
	s[failedCopies] = float64(strings.Count(serverLog, "statement:  copy "))
	s[deadlocks] = float64(strings.Count(serverLog, "deadlock detected"))
	if t.noRedis {
		delete(s, redisCPU)
	} else {
		figures, err := redis(ctx)
		if err != nil {
			return nil, err
		}
		maps.Copy(s, figures)
	}
	return s, t.check(ctx)
}

func (a *access) setRoundTrip(roundTrip time.Duration) {
	for _, proxy := range a.proxies {
		proxy.SetLatency(roundTrip)
	}
}

// keep prepares a load and leaves its servers up, for a profiler.
func (b *bench) keep(ctx context.Context, l *load, out io.Writer) error {
	t, err := b.newTrial(ctx, l)
	if err != nil {
		return err
	}
	if err := t.prepare(ctx); err != nil {
		return err
	}
	t.access.setRoundTrip(t.roundTrip)
	args := l.command
	if args == nil {
		args = []string{"run", "--until-caught-up", "--group", "profile-$(date +%s)", "--listen", "127.0.0.1:9464", "--set", "http.pprof=true"}
	}
	fmt.Fprintf(out, "Run the load:\n  %s\nEmpty the table and Redis:\n  psql '%s' -c 'truncate %s' -c checkpoint && redis-cli -u %s flushall\nInterrupt to stop the servers.\n",
		strings.Join(t.commandLine(args...), " "), b.postgres.URL, strings.Join(t.tables, ", "), b.redis.URL)
	<-ctx.Done()
	return nil
}
