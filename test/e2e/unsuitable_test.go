package e2e

import (
	"testing"

	"oncesink/test/harness"
)

func TestATableWithARouterIsRefusedUntilItHasALedger(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable + `; create table child(primary key (id)) inherits (t);
		create function route() returns trigger language plpgsql as 'begin insert into child values (new.*); return null; end';
		create trigger route before insert on t for each row execute function route()`})
	env.Produce(numberedRecords(0, 10)...)
	env.Produce(numberedRecords(5, 10)...)
	env.Run("check").WantStatus(1).WantStdout("unique_by: ledger")
	env.Run("run").WantStatus(2).WantStderr("unique_by: ledger")

	env.Routes[0] = append(env.Routes[0], "key: [id]", "unique_by: ledger")
	env.Run("check").WantStatus(0)
	env.Load()
	wantNumberedRows(t, env, 10)
	env.Run("verify").WantStatus(0)
	env.Exec("delete from t where id < 3")
	env.Run("verify").WantStatus(1)
	env.Run("replay", "--from", "earliest").WantStatus(0)
	wantNumberedRows(t, env, 10)
}

func TestLosingAColumnThatTheRouteNamesHoldsIt(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Route: []string{"columns: {v: value.v}"}})
	member := env.Start()
	env.Produce(numberedRecords(0, 2)...)
	env.WaitCommitted()
	env.Exec("alter table t rename v to w")
	env.Produce(numberedRecords(2, 4)...)
	member.WaitLog(holdingLine, "no column v")
	env.Exec("alter table t rename w to v")
	env.WaitCommitted()
	wantNumberedRows(t, env, 4)
}

func TestCheckGivesTheFixForASequenceThatIsBehind(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: "create table t(n serial primary key, id int unique, v text); insert into t values (5, -1)"})
	const fix = `SELECT setval('public.t_n_seq', max("n")) FROM public.t;`
	env.Run("check").WantStatus(1).WantStdout(fix)
	env.Exec(fix)
	env.Run("check").WantStatus(0)
}

func TestAKeyWithoutOverlapsNeedsAUniqueIndexBesideIt(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{})
	if env.Int("select current_setting('server_version_num')::int") < 180000 {
		t.Skip("WITHOUT OVERLAPS came with Postgres 18; set ONCESINK_TEST_POSTGRES=newest")
	}
	env.Exec("create extension btree_gist; create table t(id int, during int4range, primary key (id, during without overlaps))")
	env.Produce(`{"id":1,"during":"[1,5)"}`, `{"id":1,"during":"[1,5)"}`, `{"id":1,"during":"[4,6)"}`, `{"id":1,"during":"[5,6)"}`)
	env.Run("check").WantStatus(1).WantStdout("WITHOUT OVERLAPS")
	env.Routes[0] = append(env.Routes[0], "key: [id, during]")
	const fix = `CREATE UNIQUE INDEX ON public.t ("id", "during");`
	env.Run("check").WantStatus(1).WantStdout("WITHOUT OVERLAPS", fix)
	env.Exec(fix)
	env.Load()
	env.WantRows("select during from t order by during", "[1,5)", "[5,6)")
	env.WantRows("select kafka_offset from oncesink.dead_letters", "2")
}
