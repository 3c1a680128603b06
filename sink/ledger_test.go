package sink_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"oncesink/config"
	"oncesink/sink"
	"oncesink/sink/admin"
	"oncesink/test/testservers"
)

const byLedger = "table: t, key: [id], unique_by: ledger"

// partitions makes partitions of a table, numbered from 0, with the given bounds.
func partitions(table string, bounds ...string) (sql string) {
	for i, bound := range bounds {
		sql += fmt.Sprintf("create table %[1]s_%[2]d partition of %[1]s %[3]s;", table, i, bound)
	}
	return sql
}

func days(n int) (bounds []string) {
	for day := range n {
		bounds = append(bounds, fmt.Sprintf("for values from (%d) to (%d)", day, day+1))
	}
	return bounds
}

var dailyTable = "create table t(id text, day int, v int check (v >= 0)) partition by range (day); create index on t(id);" +
	partitions("t", days(3)...)

func (f *fixture) put(table *planned, values ...string) sink.Result {
	f.t.Helper()
	return f.write(table, f.batch(table, 0, values...), nil)
}

func (f *fixture) want(sql, want string) {
	f.t.Helper()
	if got := f.rows("(" + sql + ")"); got != want {
		f.t.Errorf("%s: got %s, want %s", sql, got, want)
	}
}

func (f *fixture) ledger() string { return f.text("select ledger from oncesink.ledger_tables limit 1") }

func (f *fixture) prune(route string) int64 {
	f.t.Helper()
	removed, err := f.db.PruneLedger(f.t.Context(), f.config(route).Routes[0], func(_, _ int64) {})
	f.check(err)
	return removed
}

// The model is a map from key to its first good record. Racing members write the
// same batches, so the result is known, and between them they insert each row once.
func TestTheLedgerKeepsTheFirstRowOfEachKeyThroughDeletesAndRaces(t *testing.T) {
	const columns = "(id text, day int, v int check (v >= 0))"
	const index = "create index on t(id);"
	hashed := []string{"for values with (modulus 2, remainder 0)", "for values with (modulus 2, remainder 1)"}
	for name, sql := range map[string]string{
		"plain":           "create table t" + columns + ";" + index,
		"no index":        "create table t" + columns + " partition by range (day);" + partitions("t", days(3)...),
		"many partitions": "create table t" + columns + " partition by range (day);" + index + partitions("t", days(30)...),
		"list": "create table t" + columns + " partition by list (day);" + index +
			partitions("t", "for values in (0)", "default"),
		"hash": "create table t" + columns + " partition by hash (v);" + index + partitions("t", hashed...),
		"expression": "create table t" + columns + " partition by list ((day % 2));" + index +
			partitions("t", "for values in (0)", "default"),
		"two levels": "create table t" + columns + " partition by list (day);" + index +
			partitions("t", "for values in (0)", "default partition by hash (v)") + partitions("t_1", hashed...),
		"citext": "create extension citext; create table t(id citext, day int, v int check (v >= 0)) partition by range (day);" +
			index + partitions("t", days(3)...),
		"trigger": dailyTable + `create function keep() returns trigger language plpgsql as 'begin return new; end';
			create trigger keep before insert on t for each row execute function keep()`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			checkLedgerAgainstModel(t, newFixture(t, sql), name == "citext")
		})
	}
}

type event struct {
	id     string
	day, v int
}

func checkLedgerAgainstModel(t *testing.T, f *fixture, foldsCase bool) {
	keyOf := func(id string) string {
		if foldsCase {
			return strings.ToLower(id)
		}
		return id
	}
	events := rapid.Custom(func(t *rapid.T) event {
		return event{rapid.StringMatching(`[abcA]{1,2}`).Draw(t, "id"), rapid.IntRange(0, 2).Draw(t, "day"),
			rapid.IntRange(-1, 9).Draw(t, "v")}
	})
	model, offset := map[string]event{}, 0
	members := []*planned{f.table(byLedger), f.table(byLedger)}
	route := f.config(byLedger).Routes[0]
	rapid.Check(t, func(rt *rapid.T) {
		f.exec("truncate t")
		clear(model)
		for range 4 {
			day := rapid.IntRange(0, 2).Draw(rt, "day")
			switch rapid.SampledFrom([]string{"nothing", "delete", "move"}).Draw(rt, "change") {
			case "delete":
				f.exec(fmt.Sprint("delete from t where day = ", day))
				maps.DeleteFunc(model, func(_ string, e event) bool { return e.day == day })
			case "move":
				f.exec(fmt.Sprint("update t set day = ", day))
				for key, e := range model {
					model[key] = event{e.id, day, e.v}
				}
			}
			var values []string
			before := len(model)
			for _, e := range rapid.SliceOfN(events, 1, 8).Draw(rt, "batch") {
				values = append(values, fmt.Sprintf(`{"id":%q,"day":%d,"v":%d}`, e.id, e.day, e.v))
				if _, stored := model[keyOf(e.id)]; !stored && e.v >= 0 {
					model[keyOf(e.id)] = e
				}
			}
			var racing sync.WaitGroup
			results, errs := make([]sink.Result, 2), make([]error, 3)
			for i, table := range members {
				b := f.batch(table, offset, values...)
				offset += len(values)
				var m *sink.Marks
				if mode := rapid.SampledFrom([]string{"absent", "cold", "random"}).Draw(rt, "marks"); mode != "absent" {
					m = marks(b, func(string) bool { return mode == "random" && rapid.Bool().Draw(rt, "seen") })
				}
				racing.Go(func() { results[i], errs[i] = table.Write(t.Context(), b, m) })
			}
			if rapid.Bool().Draw(rt, "prune") {
				racing.Go(func() { _, errs[2] = f.db.PruneLedger(t.Context(), route, func(_, _ int64) {}) })
			}
			racing.Wait()
			if err := errors.Join(errs...); err != nil {
				rt.Fatal(err)
			}
			var want []string
			for _, e := range model {
				want = append(want, fmt.Sprintf("(%s,%d,%d)", e.id, e.day, e.v))
			}
			got, inserted := strings.Fields(f.rows("t")), results[0].Inserted+results[1].Inserted
			if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) || inserted != len(model)-before {
				rt.Fatalf("got %v, want %v; inserted %d of %d", got, want, inserted, len(model)-before)
			}
		}
	})
}

func TestRowsAlreadyInTheTableCountWhicheverMemberFillsTheLedger(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable+"insert into t values ('a', 0, 1), ('a', 1, 2), (null, 0, 3), (null, 0, 3)")
	var members sync.WaitGroup
	for range 3 {
		table := f.table(byLedger)
		b := f.batch(table, 0, `{"id":"a","day":2}`, `{"id":"b","day":2}`)
		members.Go(func() {
			if _, err := table.Write(t.Context(), b, nil); err != nil {
				t.Error(err)
			}
		})
	}
	members.Wait()
	f.want("select id, day from t where id is not null", "(a,0) (a,1) (b,2)")

	table := f.table(byLedger)
	var repeated []string
	f.check(admin.RepeatedKeys(t.Context(), f.db, table.Table, func(key json.RawMessage, rows int) error {
		repeated = append(repeated, fmt.Sprintf("%s %d", key, rows))
		return nil
	}))
	if got := fmt.Sprint(repeated); got != `[{"id":"a"} 2]` {
		t.Errorf("got %s", got)
	}
}

func TestTheFillIsNotBoundByTheBatchTimeout(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable)
	table := f.table(byLedger)
	f.exec(table.PendingLedgerSQL())
	f.exec(fmt.Sprintf(`insert into t values ('a', 0, 0);
		create function slow() returns trigger language plpgsql as 'begin perform pg_sleep(1.2); return new; end';
		create trigger slow before insert on %s for each row execute function slow()`, strings.Fields(table.PendingLedgerSQL())[2]))
	cfg := f.config(byLedger).Postgres
	cfg.Timeout = time.Second
	var err error
	f.db, err = sink.Open(t.Context(), cfg)
	f.check(err)
	defer f.db.Close()
	f.check(f.db.FillLedger(t.Context(), f.config(byLedger).Routes[0]))
	f.want("select key_1 from "+f.ledger(), "(a)")
}

func TestADroppedPartitionsRowsComeBackAndItsEntriesArePruned(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable+"insert into t select n, n % 2, 0 from generate_series(1, 30000) n")
	table := f.table(byLedger)
	f.put(table, `{"id":"bad","day":0,"v":-1}`, `{"id":"nowhere","day":9}`)
	f.exec("drop table t_0; update t set day = 2 where id = '1'")
	if result := f.put(table, `{"id":"1","day":1}`, `{"id":"2","day":2}`); result.Inserted != 1 {
		t.Errorf("inserted %d", result.Inserted)
	}
	if removed := f.prune(byLedger); removed != 14999 {
		t.Errorf("pruned %d entries", removed)
	}
	f.want("select count(*), count(t.id) from "+f.ledger()+" left join t on id = key_1", "(15001,15001)")
}

func TestTheLedgerRemembersADefaultPartitionValueAsItIsStored(t *testing.T) {
	t.Parallel()
	f := newFixture(t, `create table t(id numeric, at timestamptz(0) default clock_timestamp()) partition by range (at);
		create index on t(id);`+partitions("t", "default"))
	table := f.table(byLedger)
	b := f.batch(table, 0, `{"id":1.10}`)
	if !f.write(table, b, marks(b, nothingSeen)).Fast {
		t.Error("the batch took the plain write")
	}
	f.put(table, `{"id":1.1}`, `{"id":2}`, `{"id":2.0}`)
	f.want("select id from t where (id, at) in (table "+f.ledger()+")", "(1.10) (2)")
	f.want("select count(*) from t", "(2)")
}

func TestTablesOfAKeySpaceShareTheirKeys(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable+`create table u(v int, ref varchar(9)); insert into u values (1, 'old');
		create table late(id text); insert into late values ('late'); create table odd(id int)`)
	const space = ", unique_by: ledger, key_space: events"
	routes := []string{"table: t, key: [id]" + space, "table: u, key: [ref]" + space}
	second := f.config(routes[1]).Routes[0]
	second.Name = "second"
	f.db.Expect([]config.Route{second})
	first := f.table(routes[0])
	f.put(first, `{"id":"old","day":0}`, `{"id":"a","day":0}`)
	f.put(f.table(routes[1]), `{"ref":"a"}`, `{"ref":"b"}`)
	// A running member learns of a table that another configuration adds.
	f.put(f.table("table: late, key: [id]"+space), `{"id":"b"}`, `{"id":"c"}`)
	f.put(first, `{"id":"late","day":0}`, `{"id":"c","day":0}`)
	const all = "select 't', id from t union all select 'u', ref from u union all select 'late', id from late"
	f.want(all, "(late,c) (late,late) (t,a) (u,b) (u,old)")

	found := f.lookup(first, sink.LookupOptions{Compare: true, Row: true}, `{"id":"old","v":2}`)[0]
	if fmt.Sprintf("%s %s", found.Differs, found.Row) != `[v] {"v":1,"ref":"old"}` {
		t.Errorf("found %s %s", found.Differs, found.Row)
	}
	if removed := f.prune(routes[0]); removed != 0 {
		t.Errorf("pruned %d entries", removed)
	}
	f.exec("drop table late")
	if result := f.put(first, `{"id":"c","day":0}`); result.Inserted != 1 {
		t.Error("the key of a dropped table is still a duplicate")
	}
	if _, err := f.load("table: odd, key: [id]" + space); err == nil || !strings.Contains(err.Error(), "same types") {
		t.Errorf("a key of another type: %v", err)
	}
}

func TestARetypedKeyOrANewTableFillsTheLedgerAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create extension citext; create table t(id text)")
	f.put(f.table(byLedger), `{"id":"a"}`)
	f.exec("alter table t alter id type citext")
	f.put(f.table(byLedger), `{"id":"A"}`, `{"id":"b"}`)
	f.want("table t", "(a) (b)")
	f.want("select count(*) from pg_tables where tablename ~ '^ledger_[0-9a-f]+$'", "(1)")

	f.exec("alter table t rename to old; create table t(id citext); insert into t values ('c')")
	table := f.table(byLedger)
	f.put(table, `{"id":"a"}`, `{"id":"C"}`)
	f.exec("drop table " + f.ledger())
	f.put(table, `{"id":"A"}`)
	f.want("table t", "(a) (c)")
}

func TestATriggerMayDropARowButNotChangeItsKey(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable+`create function edit() returns trigger language plpgsql as
		'begin new.id = lower(new.id); if new.v = 0 then return null; end if; return new; end';
		create trigger edit before insert on t for each row execute function edit()`)
	table := f.table(byLedger)
	f.put(table, `{"id":"a","day":0,"v":0}`, `{"id":"a","day":1,"v":1}`, `{"id":"a","day":2,"v":2}`)
	if _, err := table.Write(t.Context(), f.batch(table, 0, `{"id":"A","day":0}`), nil); err == nil ||
		!strings.Contains(err.Error(), "changes the key") {
		t.Errorf("got %v", err)
	}
	f.want("table t", "(a,1,1)")
}

func TestAMissingLookupIndexIsNamed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create table t(day int, id text, doc json, primary key (day, id)) partition by range (day);"+
		partitions("t", days(2)...))
	for _, step := range [][2]string{
		{"select", `[CREATE INDEX ON public.t ("id");]`},
		{"create index on t_0(id)", `[CREATE INDEX ON public.t ("id");]`},
		{"create index on t_1(id, day)", "[]"},
	} {
		f.exec(step[0])
		if got := fmt.Sprint(f.table(byLedger).MissingIndexes()); got != step[1] {
			t.Errorf("after %s: %s", step[0], got)
		}
	}
	for route, want := range map[string]string{
		"table: t, unique_by: ledger":             "needs the route's key",
		"table: t, key: [doc], unique_by: ledger": "cannot index",
	} {
		if _, err := f.load(route); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", route, err)
		}
	}
}

func TestARoleThatCannotCreateTheLedgerIsGivenTheSQLForAnAdministrator(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable+"insert into t values ('a', 0, 0)")
	role := testservers.Name(t)
	f.exec(fmt.Sprintf(`create role %[1]q login password 'secret'; grant select, insert on t to %[1]q;
		grant usage on schema oncesink to %[1]q;
		grant select, insert, update, delete on all tables in schema oncesink to %[1]q`, role))
	f.connectAs(role, "secret")
	table := f.table(byLedger)
	err := table.Prepare(t.Context())
	_, sql, ok := strings.Cut(fmt.Sprint(err), "have an administrator run:")
	if !ok {
		t.Fatalf("got %v", err)
	}
	f.exec(sql)
	f.put(table, `{"id":"a","day":1}`, `{"id":"b","day":1}`)
	f.want("select id, day from t", "(a,0) (b,1)")
	f.exec("delete from t where id = 'a'")
	if removed := f.prune(byLedger); removed != 1 {
		t.Errorf("pruned %d entries", removed)
	}
}

func (f *fixture) connectAs(role, password string) {
	f.t.Helper()
	address, err := url.Parse(f.url)
	f.check(err)
	address.User = url.UserPassword(role, password)
	f.url = address.String()
	f.db, err = sink.Open(f.t.Context(), f.config(byLedger).Postgres)
	f.check(err)
	f.t.Cleanup(f.db.Close)
}

func TestARenamedTablesRowsStillCount(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable+"create table u(id text); create schema archive")
	const space = ", key: [id], unique_by: ledger, key_space: events"
	table := f.table("table: t" + space)
	f.put(f.table("table: u"+space), `{"id":"a"}`)
	f.put(table, `{"id":"b","day":0}`)
	f.exec("alter table u set schema archive")
	if removed := f.prune("table: t" + space); removed != 0 {
		t.Errorf("pruned %d entries", removed)
	}
	f.put(table, `{"id":"a","day":0}`)
	f.want("select id from t", "(b)")
}

func TestATableThatIsRenamedAndRenamedBackKeepsOneRowAKey(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable)
	f.put(f.table(byLedger), `{"id":"a","day":0}`)
	f.exec("alter table t rename to u")
	f.put(f.table("table: u, key: [id], unique_by: ledger"), `{"id":"b","day":0}`)
	f.exec("alter table u rename to t")
	f.put(f.table(byLedger), `{"id":"b","day":1}`)
	f.want("select id, day from t", "(a,0) (b,0)")
	f.want("select count(*) from pg_tables where tablename ~ '^ledger_[0-9a-f]+$'", "(1)")
}

func TestATriggerAddedToOnePartitionIsNoticed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable)
	table := f.table(byLedger + withOutcomes)
	f.exec(`create function drop_it() returns trigger language plpgsql as 'begin return null; end';
		create trigger drop_it before insert on t_1 for each row execute function drop_it()`)
	if result, err := table.Write(t.Context(), f.batch(table, 0, `{"id":"a","day":1}`), nil); !errors.Is(err, sink.ErrTableChanged) {
		t.Errorf("inserted %d, with the error %v", result.Inserted, err)
	}
}

func TestRowsScatteredOverManyPartitionsAreCopiedAPartitionAtATimeInKeyOrder(t *testing.T) {
	t.Parallel()
	bounds := append(days(30), "for values from (minvalue) to (0)", "default")
	f := newFixture(t, "create table t(n serial, id text, day int) partition by range (day); create index on t(id);"+
		partitions("t", bounds...))
	table := f.table(byLedger)
	b := f.batch(table, 0, `{"id":"d","day":1}`, `{"id":"c","day":7}`, `{"id":"b","day":1}`, `{"id":"a","day":7}`, `{"id":"e","day":null}`)
	f.write(table, b, marks(b, nothingSeen))
	f.want("select string_agg(id, '' order by n) from t", "(ebdac)")
}
