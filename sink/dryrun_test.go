package sink_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"oncesink/test/testservers"
)

func TestRefusingEveryRowPutsNoErrorForEachInTheServersLog(t *testing.T) {
	t.Parallel()
	server := testservers.NewPostgres(t, testservers.PostgresOptions{Local: true})
	const table, parent = "create table t(id int primary key, ", "create table parent(id text primary key);"
	const byDay = "day int) partition by range (day); create table t_0 partition of t for values from (0) to (1);"
	for i, c := range []struct{ name, sql, route, want, cause string }{
		{"not null", table + "needed int not null)", "", "23502,needed", "NOT NULL"},
		{"check", table + "v text constraint short check (length(v) < 3))", "", "23514,v", "violates short"},
		{"partition", "create table t(id int, primary key (id, day), " + byDay, "", "23514,day", "no partition"},
		{"partition, ledger", "create table t(id int, " + byDay, ", key: [id], unique_by: ledger", "23514,day", "no partition"},
		{"foreign key", parent + table + "v text references parent)", "", "23503,v", "t_v_fkey"},
		{"deferred", parent + table + "v text references parent initially deferred)", "", "23503,v", "t_v_fkey"},
		{"length", table + "day varchar(2), v varchar(2))", "", "22001,v", "type"},
		{"domain", "create domain code as text check (value = '');" + table + "v code)", "", "23514,v", "type"},
		{"enum", "create type mood as enum ('ok');" + table + "v mood)", "", "22P02,v", "type"},
		{"parser", "create extension ltree;" + table + "v ltree)", "", "42601,v", "refused"},
		{"second unique", table + "v text unique); insert into t values (-1, 'hunter 2')", ", key: [id]", "23505,v", "t_v_key"},
		{"trigger", table + "v text);" + trigger("before", "raise 'not %', new.v"), "", `P0001,""`, "trigger"},
		{"trigger's code", table + "v text);" + trigger("after", "raise 'not %', new.v using errcode = 'U0001'"),
			"", `U0001,""`, "trigger"},
		{"trigger's value", table + "v text not null);" + trigger("before", "new.v = null"), "", "23502,v", "NOT NULL"},
	} {
		t.Run(c.name, func(t *testing.T) {
			url, err := server.CreateDatabase(t.Context(), fmt.Sprint("refusing_", i))
			if err != nil {
				t.Fatal(err)
			}
			f := newFixtureAt(t, url, c.sql)
			target, logged := f.table("table: t"+c.route), len(server.Log())
			const batches, size = 3, 400
			for n := range batches {
				values := make([]string, size)
				for i := range values {
					values[i] = fmt.Sprintf(`{"id":%d,"day":7,"v":"hunter 2"}`, n*size+i)
				}
				b := f.batch(target, n*size, values...)
				cause := f.write(target, b, marks(b, nothingSeen)).Rejected[0].Cause
				if !strings.Contains(cause, c.cause) || strings.Contains(cause, "hunter") {
					t.Errorf("the cause is %q", cause)
				}
			}
			f.want("select code, column_name, count(*) from oncesink.dead_letters group by 1, 2",
				fmt.Sprintf("(%s,%d)", c.want, batches*size))
			// The first batch may fail as a COPY, as an INSERT, in its first chunk and in that chunk's first piece.
			if log := server.Log()[logged:]; strings.Count(log, "ERROR:") > 4 {
				t.Errorf("the server logged %d errors:\n%.2000s", strings.Count(log, "ERROR:"), log)
			}
		})
	}
}

// The reference's role may not use PL/pgSQL, so each of its verdicts comes from a real statement for one record.
func TestADryRunGivesTheVerdictsOfWritingOneRecordAtATime(t *testing.T) {
	const types = "create extension citext; create domain code as text check (value <> 'x'); create type mood as enum ('a', 'b', 'A');"
	const columns = "n int not null check (n <> 2), v varchar(2) default 'd' unique, c code, m mood, j jsonb"
	const guarded = "create table t(id text primary key, " + columns + ");"
	const byN = "create table t(id text, n int check (n <> 2), v varchar(2), c code, m mood, j jsonb) " +
		"partition by list (n); create index on t(id);" +
		"create table t_0 partition of t for values in (0, 1, 2, 3); create unique index on t_0(v);"
	const dropOrRaise = "if new.n = 1 then return null; elsif new.n = 3 then raise 'no %', new.id; end if"
	for name, c := range map[string]struct{ sql, route string }{
		"constraints":    {guarded, ""},
		"outcomes":       {guarded, withOutcomes},
		"citext key":     {"create table t(id citext primary key, " + columns + ")", ""},
		"enum key":       {"create table t(id mood primary key, " + columns + ")", ""},
		"expression key": {"create table t(id text, " + columns + "); create unique index on t(lower(id))", ""},
		"deferred":       {"create table t(id text primary key, n int unique initially deferred, v text)", ""},
		"mending":        {guarded + trigger("before", "new.n = nullif(coalesce(new.n, 0) + 1, 4); "+dropOrRaise), ""},
		"changed key":    {guarded + trigger("before", "new.id = lower(new.id)"), ""},
		"ledger":         {byN, ", unique_by: ledger"},
		"ledger trigger": {byN + trigger("before", dropOrRaise), ", unique_by: ledger"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, reference := newFixture(t, types+c.sql), newFixture(t, types+c.sql)
			role, route := testservers.Name(t), "table: t, key: [id]"+c.route
			reference.exec(fmt.Sprintf(`create role %[1]q login password 'secret'; revoke usage on language plpgsql from public;
				grant all on schema oncesink to %[1]q; grant all on all tables in schema public, oncesink to %[1]q`, role))
			reference.connectAs(role, "secret")
			record := rapid.Custom(func(t *rapid.T) string {
				pick := func(field string, values ...string) string {
					if value := rapid.SampledFrom(values).Draw(t, field); value != "" {
						return fmt.Sprintf(",%q:%s", field, value)
					}
					return ""
				}
				return fmt.Sprintf(`{"id":%q`, rapid.StringMatching(`[abAB]{1,2}`).Draw(t, "id")) +
					pick("n", "0", "1", "2", "3", "4", "0", "") + pick("v", "null", "null", "", `"p"`, `"q"`, `"long"`) +
					pick("c", "", "", "", `"y"`, `"x"`) + pick("m", "", "", "", `"a"`, `"z"`) +
					pick("j", "", "", "null", `{"a":1}`, `{"a":1}`, "[1e999999]") + "}"
			})
			const letters = "(select kafka_offset, code, column_name, reason from oncesink.dead_letters)"
			fixedAndFresh(t, markedBatches(record, 40), 2, func(batches []markedBatch) error {
				f.exec("delete from t; delete from oncesink.dead_letters")
				reference.exec("delete from t; delete from oncesink.dead_letters")
				table, one, marked, offset := f.table(route), reference.table(route), map[string]bool{}, 0
				for _, batch := range batches {
					want := reference.writeOneAtATime(one, offset, batch.Values)
					b := f.batch(table, offset, batch.Values...)
					offset += len(batch.Values)
					if err := sameStatuses(f.write(table, b, batch.marksFor(b, marked)), want); err != nil {
						return err
					}
				}
				got, want := f.rows("t")+"\n"+f.rows(letters), reference.rows("t")+"\n"+reference.rows(letters)
				if got != want {
					return fmt.Errorf("got  %s\nwant %s", got, want)
				}
				return nil
			})
		})
	}
}

// The dry run has variables of these names. If it failed, halving would log several errors for each bad row.
func TestADryRunTakesColumnsOfAnyName(t *testing.T) {
	t.Parallel()
	server := testservers.NewPostgres(t, testservers.PostgresOptions{Local: true})
	f := newFixtureAt(t, server.URL, `create table t(n int primary key, keys int check (keys <> 50),
		dry_run text, "a'b\$$ {{.}}" varchar(1));`+
		trigger("before", "null"))
	values := make([]string, 1000)
	for i := range values {
		values[i] = fmt.Sprintf(`{"n":%d,"keys":%d,"dry_run":"x"}`, i, i%100)
	}
	result := f.put(f.table("table: t"), values...)
	if errors := strings.Count(server.Log(), "ERROR:"); result.Inserted != 990 || len(result.Rejected) != 10 || errors >= 10 {
		t.Errorf("%d inserted, %d rejected, %d errors in the server's log", result.Inserted, len(result.Rejected), errors)
	}
}
