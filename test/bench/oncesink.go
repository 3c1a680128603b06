package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/twmb/franz-go/pkg/kadm"

	"oncesink/test/testservers"
)

func (t *trial) commandLine(args ...string) []string {
	argv := []string{t.binary, "-c", t.configFile}
	for _, override := range t.overrides {
		argv = append(argv, "--set", override)
	}
	return append(argv, args...)
}

// catchUp runs oncesink to the end of the topics, untimed, with extra flags.
func (t *trial) catchUp(ctx context.Context, flags ...string) error {
	p, err := startProcess(ctx, nil, append(t.commandLine("run", "--until-caught-up"), flags...)...)
	if err != nil {
		return err
	}
	return p.Wait()
}

// timeCommand times a command from its start to its exit.
func (t *trial) timeCommand(ctx context.Context) (sample, error) {
	m := t.startMeter()
	p, err := startProcess(ctx, nil, t.commandLine(t.command...)...)
	if err != nil {
		return nil, err
	}
	err = p.Wait()
	s := m.read(time.Now())
	t.addUsage(s, p)
	if t.readOnly && t.stored == 0 { // it has read only a sample
		s = sample{seconds: s[seconds], peakMemory: s[peakMemory]}
	}
	return s, err
}

// members is the running processes of a group.
type members struct {
	processes []*process
	addrs     []string
}

func (g *members) start(ctx context.Context, t *trial) error {
	for range t.members {
		port, err := testservers.FreePort()
		if err != nil {
			return err
		}
		p, err := startProcess(ctx, nil, t.commandLine("run", "--listen", testservers.Addr(port))...)
		if err != nil {
			return err
		}
		g.processes, g.addrs = append(g.processes, p), append(g.addrs, testservers.Addr(port))
	}
	return nil
}

func (g *members) kill() {
	for _, p := range g.processes {
		p.Kill()
	}
}

func (g *members) peakMiB() (peak float64) {
	for _, p := range g.processes {
		peak = max(peak, p.peakMiB())
	}
	return peak
}

// counters adds up the members' counters, which follow the last commit by a moment.
func (g *members) counters(ctx context.Context, records int) (counted sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err = testservers.Poll(ctx, func(ctx context.Context) (err error) {
		counted = sample{fastWrites: 0, plainWrites: 0, lostBets: 0}
		for _, addr := range g.addrs {
			err = errors.Join(err, scrape(ctx, addr, counted))
		}
		if err == nil && counted[recordsRead] < float64(records) {
			return fmt.Errorf("the metrics count %.0f records of %d", counted[recordsRead], records)
		}
		return err
	})
	return counted, err
}

// finish reads the members' counters, stops them as an operator would, and reads the meter.
func (g *members) finish(ctx context.Context, m *meter) (sample, error) {
	counted, err := g.counters(ctx, m.trial.stream.Records)
	g.peakMiB()
	for _, p := range g.processes {
		_ = p.Signal(syscall.SIGTERM) // Wait tells of one that has already ended
	}
	for _, p := range g.processes {
		err = errors.Join(err, p.Wait())
	}
	s := m.read(time.Now())
	maps.Copy(s, counted)
	m.trial.addUsage(s, g.processes...)
	return s, err
}

// timeGroup times `oncesink run` from its start until it has stored every record, committed and exited.
func (t *trial) timeGroup(ctx context.Context) (_ sample, err error) {
	var g members
	defer g.kill()
	var m *meter
	switch {
	case t.members > 1:
		m, err = t.startTogether(ctx, &g)
	case t.peers:
		if err = g.start(ctx, t); err == nil {
			m, err = t.awaitJoin(ctx, g.processes[0], func() error { return nil })
		}
	default:
		m = t.startMeter()
		err = g.start(ctx, t)
	}
	if err != nil {
		return nil, err
	}
	var halfway float64
	if err := follow(ctx, func() (float64, error) {
		done, err := t.progress(ctx)
		if halfway == 0 && done >= 0.5 {
			halfway = g.peakMiB()
		}
		return done, err
	}, g.processes...); err != nil {
		return nil, err
	}
	s, err := g.finish(ctx, m)
	if halfway > 0 {
		s[memoryGrowth] = s[peakMemory] / halfway
	}
	return s, err
}

// progress returns the share of the records that the group's checkpoints have passed.
func (t *trial) progress(ctx context.Context) (float64, error) {
	const undefinedTable = "42P01"
	var passed float64
	err := t.conn.QueryRow(ctx, "select coalesce(sum(next_offset), 0)::float8 from oncesink.checkpoints where consumer_group = $1",
		t.consumerGroup).Scan(&passed)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == undefinedTable {
		return 0, nil
	}
	return passed / float64(t.stream.Records), err
}

// startTogether starts the meter once every member has its share of the
// partitions. Until then a lock keeps them from their checkpoints, and so from
// fetching: otherwise the first to join would do most of the work alone.
func (t *trial) startTogether(ctx context.Context, g *members) (m *meter, err error) {
	if err := t.catchUp(ctx, "--group", t.newName("group"), "--set", "kafka.start=latest"); err != nil { // makes the table to lock
		return nil, err
	}
	err = pgx.BeginFunc(ctx, t.conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "lock oncesink.checkpoints"); err != nil {
			return err
		}
		if err := g.start(ctx, t); err != nil {
			return err
		}
		err := t.awaitAssignment(ctx, g)
		m = t.startMeter()
		return err
	})
	return m, err
}

func (t *trial) awaitAssignment(ctx context.Context, g *members) error {
	return t.administer(func(admin *kadm.Client) error {
		return follow(ctx, func() (float64, error) {
			groups, _ := admin.DescribeGroups(ctx, t.consumerGroup) // the group may not exist yet
			var ready int
			for _, member := range groups[t.consumerGroup].Members {
				if a, ok := member.Assigned.AsConsumer(); ok && len(a.Topics) > 0 && len(a.Topics[0].Partitions) == t.stream.Partitions/t.members {
					ready++
				}
			}
			return float64(ready) / float64(t.members), nil
		}, g.processes...)
	})
}

// scrape adds a member's counts of records, writes and lost bets to a sample.
func scrape(ctx context.Context, addr string, s sample) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/metrics", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	if err != nil {
		return fmt.Errorf("read the metrics: %w", err)
	}
	for f, name := range map[figure]string{recordsRead: "oncesink_records_read_total", lostBets: "oncesink_lost_bets_total"} {
		for _, metric := range families[name].GetMetric() {
			s[f] += metric.GetCounter().GetValue()
		}
	}
	for _, metric := range families["oncesink_writes_total"].GetMetric() {
		for _, label := range metric.GetLabel() {
			if label.GetName() == "kind" {
				s[figure(label.GetValue())] += metric.GetCounter().GetValue()
			}
		}
	}
	return nil
}
