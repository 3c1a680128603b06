package e2e

import (
	"fmt"
	"testing"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

func TestARowThatAPolicyRefusesIsADeadLetterButHavingNoPolicyHolds(t *testing.T) {
	t.Parallel()
	role := testservers.Name(t)
	env := harness.New(t, harness.Options{SQL: fmt.Sprintf(`create table t(id int primary key, tenant text);
		create role %[1]s; grant select, insert on t to %[1]s;
		do $$ begin execute format('grant create on database %%I to %[1]s', current_database()); end $$;
		alter table t enable row level security; create policy mine on t using (tenant = 'a')`, role)})
	env.Environ = []string{"PGOPTIONS=-c role=" + role}
	env.Produce(`{"id":1,"tenant":"a"}`, `{"id":2,"tenant":"b"}`, `{"id":3,"tenant":"a"}`)
	member := env.Start()
	env.WaitRows("select id from t order by id", "1", "3")

	env.Exec("drop policy mine on t")
	env.Produce(`{"id":4,"tenant":"a"}`)
	member.WaitLog(holdingLine, "row-level security")
	env.Exec("create policy mine on t using (tenant = 'a')")
	env.WaitRows("select id from t order by id", "1", "3", "4")
	env.WantRows("select kafka_offset from oncesink.dead_letters", "1")
}

func TestChangesToWhatColumnsUseArePickedUpWithNoRestart(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: `create type pair as (a int); create domain size as int; create sequence s;
		create table allowed as select 1 n; create function allowed(int) returns bool language plpgsql as 'begin return $1 in (select n from public.allowed); end';
		create domain code as int check (allowed(value));
		create table t(id int primary key, p pair, size size, n bigint default nextval('s'), c code)`})
	env.Set("postgres.write", "on_conflict")
	env.Produce(`{"id":0}`)
	member := env.Start()
	awaitRows := func(n int) { env.WaitRows("select count(*) from t", fmt.Sprint(n)) }
	awaitRows(1)
	for i, change := range []string{"alter type pair rename to couple", "alter domain size set default 7", "alter sequence s rename to r"} {
		env.Exec(change)
		env.Produce(fmt.Sprintf(`{"id":%d,"p":{"a":1}}`, 2*i+1), fmt.Sprintf(`{"id":%d,"n":0}`, 2*i+2))
		awaitRows(2*i + 3)
	}
	env.WantRows("select id from t where size = 7 order by id", "3", "4", "5", "6")

	env.Exec("alter table allowed rename to away")
	env.Produce(`{"id":7,"c":1}`)
	member.WaitLog(holdingLine, "does not exist")
	env.Exec("alter table away rename to allowed")
	awaitRows(8)
	env.WantRows("select count(*) from oncesink.dead_letters", "0")
}
