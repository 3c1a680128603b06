package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"oncesink/test/testservers"
	"oncesink/test/workload"
)

// peerMargin is how many times faster than any peer oncesink is meant to be.
const peerMargin = 3

const limitName = "Bare COPY (the limit)"

// contender is something that loads the standard stream, in some format.
type contender struct {
	name   string
	format workload.Format
	run    func(*trial, context.Context) (sample, error)
}

const commandUsage = "time another sink, given as `name=shell command`; may be repeated. It reads the standard JSON load and\n" +
	"commits its offsets or exits; BENCH_BROKERS, BENCH_TOPIC, BENCH_GROUP, BENCH_POSTGRES_URL, BENCH_TABLE\nand BENCH_REDIS_URL tell it where"

func runPeers(ctx context.Context, args []string, out io.Writer) (err error) {
	o := options{apache: true, peers: true}
	flags := flag.NewFlagSet("bench peers", flag.ExitOnError)
	o.register(flags)
	connect := flags.String("connect", "sweep", "Kafka Connect's `settings`, such as "+firstGuess.String()+"; or sweep, or off")
	sweepRecords := flags.Int("sweep-records", 300_000, "records in each run of the sweep and the warm-up, at most")
	chart := flags.String("svg", "", "also write a bar chart to this `file`")
	var peers []contender
	flags.Func("command", commandUsage, func(s string) error {
		name, command, ok := strings.Cut(s, "=")
		if !ok {
			return errors.New("want name=command")
		}
		peers = append(peers, commandPeer(name, command))
		return nil
	})
	if err := o.parse(flags, args); err != nil {
		return err
	}
	var given tuning
	if *connect != "sweep" && *connect != "off" {
		if given, err = parseTuning(*connect); err != nil {
			return err
		}
	}

	b, err := startBench(ctx, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.closers.Close()) }()
	b.conditions = append(b.conditions, "The records are the standard load's, with times in whole seconds: Debezium's UNNEST mode drops the fractions.",
		"Each sink's time starts once it has joined its group, which leaves out its start-up. "+
			"A peer's ends at its last commit in Postgres; oncesink's, when it has also committed its offsets and exited.")
	if *connect != "off" {
		peer, err := b.connectPeer(ctx, given, min(1, float64(*sweepRecords)/float64(o.records)))
		if err != nil {
			return fmt.Errorf("%s: %w", connectName, err)
		}
		peers = slices.Insert(peers, 0, peer)
	}
	results, failures := b.race(ctx, peers)
	if *chart != "" && failures == nil {
		failures = os.WriteFile(*chart, drawChart(results), 0o644)
	}
	return errors.Join(failures, b.report(out, results, func(out io.Writer, results []*result) {
		printFigures(out, "Sink", results, seconds, rate, shareOfLimit, sinkCPU, redisCPU, postgresCPU, brokerCPU)
		printVerdicts(out, "Sink", results)
	}))
}

// race times the limit, the peers, and oncesink on each topic that a peer reads.
func (b *bench) race(ctx context.Context, peers []contender) (results []*result, failures error) {
	field := []contender{{name: limitName, run: (*trial).copyLimit}, {name: "oncesink", run: (*trial).run}}
	if len(peers) > 0 {
		field[1].format = peers[0].format
		if peers[len(peers)-1].format != field[1].format {
			field = append(field, contender{name: "oncesink (standard JSON)", run: (*trial).run})
		}
	}
	ours := len(field)
	field = append(field, peers...)
	for _, c := range field {
		results = append(results, &result{Name: c.name, Records: b.records})
	}
	for round := 1; round <= b.runs; round++ {
		for i, c := range field {
			failures = errors.Join(failures, results[i].run(ctx, round, func(ctx context.Context) (sample, error) { return b.enter(ctx, c, 1) }))
		}
	}
	for i, r := range results {
		if r.Median != nil && results[0].Median != nil {
			r.Median[shareOfLimit] = r.Median[rate] / results[0].Median[rate]
		}
		for _, peer := range peers {
			if i > 0 && i < ours && peer.format == field[i].format {
				r.Verdicts = append(r.Verdicts, relative(peerMargin, peer.name).judge(r, results))
			}
		}
	}
	return results, errors.Join(failures, ctx.Err())
}

// enter runs a contender once, on a share of the standard load.
func (b *bench) enter(ctx context.Context, c contender, scale float64) (sample, error) {
	t, err := b.newTrial(ctx, group("peers", load{name: c.name, scale: scale, stream: workload.Stream{Shape: workload.CoarseOrders, Format: c.format}})[0])
	if err != nil {
		return nil, err
	}
	return c.run(t, ctx)
}

func commandPeer(name, command string) contender {
	return contender{name: name, run: func(t *trial, ctx context.Context) (sample, error) {
		if err := t.prepare(ctx); err != nil {
			return nil, err
		}
		p, err := startProcess(ctx, []string{
			"BENCH_BROKERS=" + t.access.kafka.Brokers[0], "BENCH_TOPIC=" + t.topics[0], "BENCH_GROUP=" + t.consumerGroup,
			"BENCH_POSTGRES_URL=" + t.postgres.URL, "BENCH_TABLE=" + table, "BENCH_REDIS_URL=" + t.redis.URL,
		}, "sh", "-c", command)
		if err != nil {
			return nil, err
		}
		defer p.Kill()
		return t.timePeer(ctx, p, func() error { return nil })
	}}
}

// awaitJoin starts the meter when a sink has joined the group or, if it uses none, begins to write.
func (t *trial) awaitJoin(ctx context.Context, p *process, healthy func() error) (*meter, error) {
	m := t.startMeter()
	defer func() { m.cpu = t.serverCPU() }() // the wait's own questions do not count
	return m, t.administer(func(admin *kadm.Client) error {
		return follow(ctx, func() (written float64, err error) {
			groups, _ := admin.DescribeGroups(ctx, t.consumerGroup) // the group may not exist yet
			if m.start = time.Now(); groups[t.consumerGroup].State == "Stable" {
				return 1, nil
			}
			err = t.conn.QueryRow(ctx, "select pg_relation_size($1::text)::float8", table).Scan(&written)
			return written, errors.Join(err, healthy())
		}, p)
	})
}

// timePeer times a sink that has been started, and checks its table. Postgres
// tells afterwards when the last row was committed, so the sink can be watched
// lightly, and does not pay for being slow to commit its offsets.
func (t *trial) timePeer(ctx context.Context, p *process, healthy func() error) (sample, error) {
	m, err := t.awaitJoin(ctx, p, healthy)
	if err != nil {
		return nil, err
	}
	before := p.cpu()
	if err := t.administer(func(admin *kadm.Client) error {
		return follow(ctx, func() (float64, error) {
			if !p.Running() {
				return 1, p.Wait()
			}
			if err := errors.Join(testservers.Sleep(ctx, 100*time.Millisecond), healthy()); err != nil {
				return 0, err
			}
			return t.peerProgress(ctx, admin)
		}, p)
	}); err != nil {
		return nil, err
	}
	s := m.read(time.Now())
	s[sinkCPU] = t.perRecord(p.cpu() - before)
	var end time.Time
	if err := t.conn.QueryRow(ctx, "select max(pg_xact_commit_timestamp(x)) from (select distinct xmin x from "+table+") t").Scan(&end); err != nil {
		return nil, fmt.Errorf("find the last commit: %w", err)
	}
	m.setTime(s, end)
	return s, t.checkTables(ctx)
}

// peerProgress is the share of the offsets that are committed and, once all are, of the rows that are stored.
func (t *trial) peerProgress(ctx context.Context, admin *kadm.Client) (float64, error) {
	commits, err := admin.FetchOffsets(ctx, t.consumerGroup)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return 0, nil
	}
	var passed float64
	commits.Each(func(c kadm.OffsetResponse) { passed += float64(max(c.At, 0)) })
	if err != nil || passed < float64(t.stream.Records) {
		return passed / float64(t.stream.Records), err
	}
	err = t.conn.QueryRow(ctx, "select count(*)::float8 from "+table).Scan(&passed)
	return passed / float64(t.reference.contents.Rows), err
}
