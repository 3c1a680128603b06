package sink_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"oncesink/sink"
)

// attempt writes as a member does: where the table has changed, it loads it and tries again.
func (f *fixture) attempt(table *planned, route string, fast bool, values ...string) (result sink.Result, err error) {
	f.t.Helper()
	for range 2 {
		b := f.batch(table, 0, values...)
		var m *sink.Marks
		if fast {
			m = marks(b, nothingSeen)
		}
		if result, err = table.Write(f.t.Context(), b, m); !errors.Is(err, sink.ErrTableChanged) {
			break
		}
		if table, err = f.load(route); err != nil {
			break
		}
	}
	return result, err
}

// wantHold checks that an error needs a person, and says what it should.
func (f *fixture) wantHold(err error, parts ...string) {
	f.t.Helper()
	if err == nil || sink.Transient(err) {
		f.t.Fatalf("got %v, want a hold with %q", err, parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			f.t.Errorf("%q lacks %q", err, part)
		}
	}
}

// runFix runs the statement that an error ends with.
func (f *fixture) runFix(err error) {
	f.t.Helper()
	_, fix, ok := strings.Cut(fmt.Sprint(err), "; run: ")
	if !ok {
		f.t.Fatalf("no fix in %v", err)
	}
	f.exec(fix)
}

func TestNoRowIsCommittedToAPartitionThatTurnsUpUnlogged(t *testing.T) {
	t.Parallel()
	const table = `create table t(id int, day int, primary key (id, day)) partition by list (day);
		create table first partition of t for values in (0);
		create table middle partition of t for values in (2, 3) partition by list (day);
		create table deep partition of middle for values in (2);`
	for name, c := range map[string]struct {
		change, named string
		day           int
	}{
		"created":      {"create unlogged table u partition of t for values in (1)", "u", 1},
		"attached":     {"create unlogged table u(like t); alter table t attach partition u for values in (1)", "u", 1},
		"created deep": {"create unlogged table u partition of middle for values in (3)", "u", 3},
		"set deep":     {"alter table deep set unlogged", "deep", 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, table)
			routes := []string{"table: t", byLedger}
			tables := []*planned{f.table(routes[0]), f.table(routes[1])}
			f.put(tables[1], `{"id":0,"day":0}`)
			f.exec(c.change)
			record := fmt.Sprintf(`{"id":1,"day":%d}`, c.day)
			var err error
			for i, table := range tables {
				for _, fast := range []bool{true, false} {
					_, err = f.attempt(table, routes[i], fast, record)
					f.wantHold(err, "ALTER TABLE "+c.named+" SET LOGGED;")
				}
			}
			f.want("select id from t", "(0)")
			f.runFix(err)
			f.put(tables[0], record)
			f.want("select id from t", "(0) (1)")
		})
	}
}

func TestAnUnloggedTableOfOncesinksOwnHoldsTheRoute(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable+"create table other(id int primary key)")
	table, other := f.table(byLedger), f.table("table: other")
	f.put(table, `{"id":"a","day":0}`)
	for _, name := range []string{"oncesink.checkpoints", "oncesink.dead_letters", "oncesink.outbox", f.ledger()} {
		f.exec("alter table " + name + " set unlogged")
		_, err := f.attempt(table, byLedger, false, `{"id":"b","day":0}`)
		f.wantHold(err, "ALTER TABLE "+name+" SET LOGGED;")
		if name == f.ledger() {
			f.put(other, `{"id":1}`)
		}
		f.runFix(err)
	}
	f.want("select id from t", "(a)")
}

func TestAnEmptiedLedgerIsFilledAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable)
	table := f.table(byLedger)
	f.put(table, `{"id":"a","day":0}`)
	f.exec("truncate " + f.ledger())
	f.put(table, `{"id":"a","day":1}`)
	f.exec("delete from " + f.ledger())
	f.put(f.table(byLedger), `{"id":"a","day":2}`)
	f.want("select id, day from t", "(a,0)")
}

func TestOnlyARowForAForeignPartitionHoldsTheRoute(t *testing.T) {
	t.Parallel()
	f := newFixture(t, dailyTable+"create table remote(like t); create extension postgres_fdw")
	table := f.table(byLedger)
	f.put(table, `{"id":"a","day":0}`)
	f.exec(`do $$ begin execute format('create server here foreign data wrapper postgres_fdw options (host %L, port %L, dbname %L)',
			'127.0.0.1', current_setting('port'), current_database()); end $$;
		create user mapping for current_user server here options (user 'postgres');
		create foreign table far partition of t for values from (7) to (8) server here options (table_name 'remote')`)
	_, err := f.attempt(table, byLedger, true, `{"id":"b","day":7}`)
	f.wantHold(err, "foreign table far")
	table = f.table(byLedger)
	f.put(table, `{"id":"c","day":0}`)
	f.want("select id from t", "(a) (c)")
	if got := fmt.Sprint(table.Foreign); got != "[far]" {
		t.Errorf("got %s", got)
	}
}

const (
	parentTable = "create table t(id text primary key, v int check (v >= 0));"
	childTable  = "create table child() inherits (t);"
	routerSQL   = `create function route() returns trigger language plpgsql as $$ begin
			if new.v is distinct from 0 then insert into child values (new.*); end if; return null; end $$;
		create trigger route before insert on t for each row execute function route();`
)

func TestATableWhoseTriggerMovesRowsToAChildIsRefused(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, change string }{
		"the trigger comes last": {childTable, routerSQL},
		"the child comes last":   {"create table child(like t including constraints);" + routerSQL, "alter table child inherit t"},
		"the trigger makes the child": {`create function route() returns trigger language plpgsql as $$ begin
			create table if not exists child() inherits (t); insert into child values (new.*); return null; end $$;
			create trigger route before insert on t for each row execute function route()`, "select"},
		"an AFTER trigger moves it": {childTable, `create function route() returns trigger language plpgsql as $$ begin
			insert into child values (new.*); delete from only t where id = new.id; return null; end $$;
			create trigger route after insert on t for each row execute function route()`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, parentTable+c.before)
			table := f.table("table: t")
			f.exec(c.change)
			_, err := f.attempt(table, "table: t", true, `{"id":"a","v":1}`, `{"id":"a","v":1}`)
			f.wantHold(err, "unique_by: ledger")
			f.want("select count(*) from t", "(0)")
		})
	}
}

func TestTriggersThatMoveNoRowAreFineBesideAChild(t *testing.T) {
	t.Parallel()
	f := newFixture(t, parentTable+childTable+`create unlogged table audit(id text);
		create function tidy() returns trigger language plpgsql as 'begin new.v = abs(new.v); return new; end';
		create trigger tidy before insert on t for each row execute function tidy();
		create function note() returns trigger language plpgsql as $$ begin
			insert into audit values (new.id); update t set v = v + 1 where id = new.id; return null; end $$;
		create trigger note after insert on t for each row execute function note()`)
	f.put(f.table("table: t"), `{"id":"a","v":-1}`)
	f.want("table t", "(a,2)")
}

// The catalog table and the children are as TimescaleDB makes them, and the trigger stands in for its routing.
func TestAHypertableIsNotTakenForATableWithARouter(t *testing.T) {
	t.Parallel()
	f := newFixture(t, parentTable+childTable+routerSQL+`create schema _timescaledb_catalog;
		create table _timescaledb_catalog.hypertable(schema_name name, table_name name)`)
	_, err := f.load("table: t")
	f.wantHold(err, "unique_by: ledger")
	f.exec("insert into _timescaledb_catalog.hypertable values ('public', 't')")
	f.put(f.table("table: t"), `{"id":"a","v":1}`)
	f.want("table t", "(a,1)")
}

func TestTheLedgerGuardsATableWithARouter(t *testing.T) {
	t.Parallel()
	f := newFixture(t, parentTable+childTable+routerSQL+"insert into child values ('old', 1)")
	table := f.table(byLedger + withOutcomes)
	if got := fmt.Sprint(table.MissingIndexes()); got != `[CREATE INDEX ON public.child ("id");]` {
		t.Errorf("got %s", got)
	}
	f.wantFates(table, "duplicate dropped inserted duplicate rejected",
		`{"id":"old","v":2}`, `{"id":"a","v":0}`, `{"id":"a","v":1}`, `{"id":"a","v":2}`, `{"id":"b","v":-1}`)
	f.exec("create index on child(id)")
	f.wantFates(table, "duplicate inserted", `{"id":"a","v":3}`, `{"id":"b","v":1}`)
	f.want("table child", "(a,1) (b,1) (old,1)")

	f.exec("alter table child set unlogged")
	_, err := f.attempt(table, byLedger, false, `{"id":"c","v":1}`)
	f.wantHold(err, "ALTER TABLE child SET LOGGED;")
	f.runFix(err)

	f.exec(`create or replace function route() returns trigger language plpgsql as
		'begin insert into child values (upper(new.id), new.v); return null; end'`)
	_, err = f.attempt(table, byLedger, false, `{"id":"c","v":1}`)
	f.wantHold(err, "changes the key")
}
