package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/workload"
)

// trial is one run of a load: its topics, its tables and a group of its own.
type trial struct {
	*bench
	*load
	access    *access
	stream    workload.Stream
	reference *reference

	topics, tables []string
	consumerGroup  string
	outcomesTopic  string
	configFile     string
}

// reference is what a stream must leave in the table, made without oncesink.
type reference struct {
	rows     workload.Rows
	contents workload.Contents
	first    string
}

type topicsKey struct {
	access *access
	stream workload.Stream
	routes int
}

const table = "orders"

// newTrial makes the load's topics and its reference, unless an earlier trial has.
func (b *bench) newTrial(ctx context.Context, l *load) (_ *trial, err error) {
	t := &trial{bench: b, load: l, stream: l.stream, consumerGroup: b.newName("group"), tables: []string{table}}
	t.stream.Records = b.recordsOf(l)
	for i := 1; i < l.routes; i++ {
		t.tables = append(t.tables, fmt.Sprintf("%s_%d", table, i))
	}
	if t.access, err = b.accessFor(ctx, l); err != nil {
		return nil, err
	}
	if err := t.findTopics(ctx); err != nil {
		return nil, err
	}
	if err := t.findReference(ctx); err != nil {
		return nil, err
	}
	if l.outcomes {
		if t.outcomesTopic, err = t.newTopic(ctx); err != nil {
			return nil, err
		}
	}
	t.configFile = filepath.Join(b.dir, t.consumerGroup+".yaml")
	return t, os.WriteFile(t.configFile, []byte(t.config()), 0o600)
}

func (b *bench) recordsOf(l *load) int { return max(10, int(float64(b.records)*l.scale)) }

func (t *trial) newTopic(ctx context.Context) (string, error) {
	name := t.newName("topic")
	return name, t.access.kafka.CreateTopic(ctx, name, t.stream.Partitions, map[string]*string{"max.message.bytes": new("8388608")})
}

func (t *trial) findTopics(ctx context.Context) error {
	key := topicsKey{t.access, t.stream, t.routes}
	if t.topics = t.bench.topics[key]; t.topics != nil {
		return nil
	}
	for range t.routes {
		name, err := t.newTopic(ctx)
		if err != nil {
			return err
		}
		t.topics = append(t.topics, name)
	}
	if t.trickle > 0 {
		return nil
	}
	log.Printf("%s: producing %s records", t.name, whole(float64(t.stream.Records)))
	if err := t.stream.Produce(ctx, t.access.kafka.Brokers, t.topics...); err != nil {
		return err
	}
	t.bench.topics[key] = t.topics
	return nil
}

// findReference copies the rows once, untimed, which also warms Postgres's buffers and its WAL files.
func (t *trial) findReference(ctx context.Context) (err error) {
	key := t.stream
	key.Format, key.Partitions, key.Scattered = 0, 0, false // they do not change the rows
	if t.reference = t.references[key]; t.reference != nil {
		return nil
	}
	t.reference = &reference{rows: t.stream.Rows(1)}
	if _, err := t.copyLimit(ctx); err != nil {
		return err
	}
	if t.reference.contents, err = workload.ReadContents(ctx, t.conn, table); err == nil {
		t.reference.first, t.references[key] = t.firstRow(ctx), t.reference
	}
	return err
}

func (t *trial) config() string {
	var yaml strings.Builder
	fmt.Fprintf(&yaml, "kafka: {brokers: [%q], group: %s}\n", t.access.kafka.Brokers[0], t.consumerGroup)
	fmt.Fprintf(&yaml, "postgres: {url: %q}\nschema_registry: {url: %q}\n", t.access.postgresURL, t.registry.URL())
	if !t.noRedis {
		fmt.Fprintf(&yaml, "redis: {url: %q}\n", t.access.redisURL)
	}
	settings := t.stream.Format.RouteSettings()
	if t.ledger {
		settings += fmt.Sprintf(", unique_by: ledger, key: [%s]", t.stream.Shape.Key())
	}
	if t.outcomes {
		settings += fmt.Sprintf(", outcomes: {topic: %s}", t.outcomesTopic)
	}
	yaml.WriteString("routes:\n")
	for i, topic := range t.topics {
		fmt.Fprintf(&yaml, "  - {topic: %s, table: %s, %s}\n", topic, t.tables[i], settings)
	}
	return yaml.String()
}

// schema returns the statements that make the load's tables.
func (t *trial) schema() (statements []string) {
	shape := t.stream.Shape
	if !t.ledger {
		for _, name := range t.tables {
			statements = append(statements, shape.CreateTable(name))
		}
		return statements
	}
	statements = append(statements, fmt.Sprintf("create table %s (%s) partition by range (created_at)", table, shape.Columns()))
	width := time.Duration(t.stream.Distinct()/t.tablePartitions+1) * time.Millisecond
	bound := func(i int) string { return workload.Epoch.Add(time.Duration(i) * width).Format(time.RFC3339Nano) }
	for i := range t.tablePartitions {
		statements = append(statements, fmt.Sprintf("create table %[1]s_%d partition of %[1]s for values from ('%[3]s') to ('%s')", table, i, bound(i), bound(i+1)))
	}
	return append(statements, fmt.Sprintf("create index on %s (%s)", table, shape.Key()))
}

func (b *bench) exec(ctx context.Context, statements ...string) error {
	for _, sql := range statements {
		if _, err := b.conn.Exec(ctx, sql); err != nil {
			return fmt.Errorf("%s: %w", sql, err)
		}
	}
	return nil
}

// reset empties Postgres and Redis, and makes tables.
func (b *bench) reset(ctx context.Context, schema ...string) error {
	return errors.Join(
		b.exec(ctx, "drop schema if exists public, oncesink cascade", "create schema public", strings.Join(schema, ";"), "checkpoint"),
		b.redis.Client.FlushAll(ctx).Err())
}

// prepare brings the servers to the state in which the timed run finds them.
func (t *trial) prepare(ctx context.Context) error {
	schema := t.schema()
	if t.alter != "" {
		schema = append(schema, fmt.Sprintf(t.alter, table))
	}
	if err := t.reset(ctx, schema...); err != nil {
		return err
	}
	if t.stored > 0 {
		rows := t.reference.rows
		if t.stored < 1 {
			rows = t.stream.Rows(t.stored)
		}
		if err := rows.Copy(ctx, t.postgres.URL, table); err != nil {
			return err
		}
	}
	if t.before != 0 {
		setting := map[prelude]string{
			loadOnce:  "kafka.group=" + t.newName("group"),
			skipToEnd: "kafka.start=latest",
			rejectAll: "routes.columns={order_id: value.missing}",
		}[t.before]
		if err := t.catchUp(ctx, "--set", setting); err != nil {
			return err
		}
	}
	if t.stored == 0 && t.before == 0 {
		return nil
	}
	return t.exec(ctx, "vacuum analyze "+table, "checkpoint")
}

// check compares the tables with the reference, and counts the dead letters and the outcomes.
func (t *trial) check(ctx context.Context) error {
	if t.readOnly && t.stored == 0 { // nothing has been loaded
		return nil
	}
	if err := t.checkTables(ctx); err != nil {
		return err
	}
	var letters int
	if err := t.conn.QueryRow(ctx, "select count(*) from oncesink.dead_letters").Scan(&letters); err != nil {
		return err
	}
	if want := t.stream.BadRecords(); letters != want {
		return fmt.Errorf("there are %d dead letters, not %d", letters, want)
	}
	if !t.outcomes {
		return nil
	}
	return t.administer(func(admin *kadm.Client) error {
		ends, err := admin.ListEndOffsets(ctx, t.outcomesTopic)
		var published int
		ends.Each(func(end kadm.ListedOffset) { published += int(end.Offset) })
		if err == nil && published < t.stream.Records {
			err = fmt.Errorf("%d records have %d outcomes", t.stream.Records, published)
		}
		return err
	})
}

func (t *trial) checkTables(ctx context.Context) error {
	got, err := workload.ReadContents(ctx, t.conn, t.tables...)
	if err == nil && got != t.reference.contents {
		err = fmt.Errorf("the table is wrong:\n has  %+v, first %s\n want %+v, first %s", got, t.firstRow(ctx), t.reference.contents, t.reference.first)
	}
	return err
}

// firstRow shows the start of the row with the lowest key, as a clue in an error.
func (t *trial) firstRow(ctx context.Context) (row string) {
	_ = t.conn.QueryRow(ctx, "select left(r::text, 200) from (table "+table+" order by "+t.stream.Shape.Key()+" limit 1) r").Scan(&row)
	return row
}

func (t *trial) administer(use func(*kadm.Client) error) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(t.access.kafka.Brokers...))
	if err != nil {
		return err
	}
	defer client.Close()
	return use(kadm.NewClient(client))
}
