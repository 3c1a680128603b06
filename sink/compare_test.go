package sink_test

import (
	"fmt"
	"strings"
	"testing"

	"oncesink/sink"
)

func (f *fixture) lookup(table *planned, opts sink.LookupOptions, values ...string) []sink.Found {
	f.t.Helper()
	found, err := f.db.NewFinder(table.Table, table.plan.Layout()).Lookup(f.t.Context(), f.batch(table, 0, values...), opts)
	f.check(err)
	if len(found) != len(values) {
		f.t.Fatalf("%d answers for %d records", len(found), len(values))
	}
	return found
}

func TestLookupComparesValuesAsPostgresWouldStoreThem(t *testing.T) {
	f := newFixture(t, `create domain positive as numeric(5,1) not null check (value > 0);
		create table t (id int primary key, price numeric(6,2), free numeric, at timestamptz(0), doc json, spot point,
		code char(4), name varchar(3), query tsquery, size positive default 1, note text default 'none', position bigint,
		twice int generated always as (id * 2) stored)`)
	table := f.table("table: t, columns: {position: kafka.offset}")
	record := func(change string) string {
		fields := map[string]string{
			"id": "1", "price": "1.239", "free": "1.10", "at": `"2026-01-01T00:00:00.4Z"`, "doc": `{"a":1,"b":2}`, "spot": `"(1,2)"`,
			"code": `"ab"`, "name": `"abc"`, "query": `"a & b"`, "size": "2.04", "note": `"set"`,
		}
		name, value, _ := strings.Cut(change, "=")
		fields[name] = value
		var members []string
		for name, value := range fields {
			if value != "" {
				members = append(members, fmt.Sprintf("%q:%s", name, value))
			}
		}
		return "{" + strings.Join(members, ",") + "}"
	}
	f.write(table, f.batch(table, 100, record("")), nil)

	cases := [][2]string{
		{"", "1 []"}, {"id=2", "0 []"}, {"price=1.24", "1 []"}, {"price=1.25", "1 [price]"}, {"price=null", "1 [price]"},
		{"free=1.1", "1 []"}, {`doc={"b":2, "a":1}`, "1 []"}, {`doc={"a":2}`, "1 [doc]"}, {`spot="(1,3)"`, "1 [spot]"},
		{`code="ab  "`, "1 []"}, {`name="abd"`, "1 [name]"}, {`query="a & & b"`, "1 [query]"}, {"size=-1", "1 [size]"},
		{"size=", "1 []"}, {"note=", "1 []"}, {"note=null", "1 [note]"},
	}
	var values []string
	for _, c := range cases {
		values = append(values, record(c[0]))
	}
	found := f.lookup(table, sink.LookupOptions{Compare: true, Row: true}, values...)
	for i, c := range cases {
		if got := fmt.Sprint(found[i].Count, found[i].Differs); got != c[1] {
			t.Errorf("with %s: got %s, want %s", c[0], got, c[1])
		}
	}
	if string(found[0].Key) != `{"id":1}` || !strings.HasSuffix(string(found[0].Row), `"position":100,"twice":2}`) {
		t.Errorf("key %s, row %s", found[0].Key, found[0].Row)
	}
}
