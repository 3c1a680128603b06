package sink_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/mapping"
	"oncesink/internal/position"
	"oncesink/sink"
	"oncesink/sink/catalog"
	"oncesink/test/testservers"
)

func TestMain(m *testing.M) { testservers.Main(m) }

// fixture is a database of its own, with the oncesink schema.
type fixture struct {
	t    *testing.T
	url  string
	conn *pgx.Conn
	db   *sink.DB
}

func newFixture(t *testing.T, setup string) *fixture {
	t.Helper()
	return newFixtureAt(t, testservers.Database(t), setup)
}

func newFixtureAt(t *testing.T, url, setup string) *fixture {
	t.Helper()
	f := &fixture{t: t, url: url}
	var err error
	f.conn, err = pgx.Connect(t.Context(), f.url)
	f.check(err)
	t.Cleanup(func() { _ = f.conn.Close(context.Background()) })
	f.exec(setup)
	f.db, err = sink.Open(t.Context(), f.config("table: t").Postgres)
	f.check(err)
	t.Cleanup(f.db.Close)
	f.check(f.db.Migrate(t.Context()))
	return f
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) exec(sql string) {
	f.t.Helper()
	_, err := f.conn.Exec(f.t.Context(), sql)
	f.check(err)
}

// text returns a query's one value.
func (f *fixture) text(sql string) (value string) {
	f.t.Helper()
	f.check(f.conn.QueryRow(f.t.Context(), "select coalesce(("+sql+")::text, '')").Scan(&value))
	return value
}

// rows returns a table's rows in order.
func (f *fixture) rows(table string) string {
	f.t.Helper()
	return f.text("select string_agg(r::text, ' ' order by r::text) from " + table + " r")
}

func (f *fixture) config(route string) *config.Config {
	f.t.Helper()
	const yaml = "kafka: {brokers: [127.0.0.1:1], group: g}\npostgres: {url: %q}\nroutes: [{topic: events, %s}]"
	cfg, err := config.Parse(fmt.Appendf(nil, yaml, f.url, route))
	f.check(err)
	return cfg
}

// planned is a table with all that a route makes for it.
type planned struct {
	*catalog.Table
	*sink.Writer
	plan *mapping.Plan
}

func (f *fixture) load(route string) (*planned, error) {
	f.t.Helper()
	cfg := f.config(route)
	decoder, err := decode.NewDecoder(cfg.Routes[0], cfg.Limits, nil)
	f.check(err)
	table, err := f.db.Describe(f.t.Context(), cfg.Routes[0])
	if err != nil {
		return nil, err
	}
	plan, err := mapping.NewPlan(cfg.Routes[0], table.RowColumns(), decoder, nil)
	if err != nil {
		return nil, table.Unplannable(err)
	}
	return &planned{Table: table, Writer: f.db.NewWriter(table, plan.Layout()), plan: plan}, nil
}

func (f *fixture) table(route string) *planned {
	f.t.Helper()
	table, err := f.load(route)
	f.check(err)
	return table
}

var stream = position.Stream{Group: "g", Topic: "events"}

// batch encodes JSON values as records from the given offset on.
func (f *fixture) batch(table *planned, offset int, values ...string) *sink.Batch {
	f.t.Helper()
	b := &sink.Batch{Stream: stream}
	encoder := table.plan.NewEncoder()
	for i, value := range values {
		record := &kgo.Record{Topic: stream.Topic, Offset: int64(offset + i), Value: []byte(value)}
		r, err := encoder.Append(f.t.Context(), nil, record)
		if rejected, ok := errors.AsType[*decode.RejectError](err); ok {
			b.Rejected = append(b.Rejected, sink.Rejection{Record: record, Code: sink.CodeDecode, Reason: rejected.Error()})
			continue
		}
		f.check(err)
		b.Changes = append(b.Changes, sink.Change{Record: record, Row: r})
	}
	b.Sort(table.plan.KeyColumns)
	return b
}

type noLock struct{}

func (noLock) Wait(context.Context) {}
func (noLock) Release()             {}

// marks returns marks that call seen the keys that seen picks.
func marks(b *sink.Batch, seen func(key string) bool) *sink.Marks {
	m := &sink.Marks{Lock: noLock{}}
	for i := range b.Keys() {
		m.Seen = append(m.Seen, seen(string(b.Key(i))))
	}
	return m
}

func nothingSeen(string) bool { return false }

func (f *fixture) write(table *planned, b *sink.Batch, m *sink.Marks) sink.Result {
	f.t.Helper()
	result, err := table.Write(f.t.Context(), b, m)
	f.check(err)
	return result
}
