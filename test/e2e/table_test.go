package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

const holdingLine = "holding and retrying"

func TestAChangedTableIsPickedUpWithNoRestart(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: `create type mood as enum ('ok'); create type pair as (a int, b int);
		create table t(id int primary key, n int, old text not null)`})
	member := env.Start()
	for _, step := range []struct{ change, record, row string }{
		{"select", `{"id":1,"n":1,"old":"x","extra":"early"}`, "1|1|x"},
		{"alter table t add extra text", `{"id":2,"n":2,"old":"x","extra":"e"}`, "2|2|x|e"},
		{"alter table t drop old", `{"id":3,"n":3,"extra":"e"}`, "3|3|e"},
		// An int's bytes would pass for a real's.
		{"alter table t alter n type real", `{"id":4,"n":4}`, "4|4|NULL"},
		{"alter table t alter n type text", `{"id":5,"n":"five"}`, "5|five|NULL"},
		{"alter table t alter id type bigint", `{"id":6000000000}`, "6000000000|NULL|NULL"},
		{"alter table t alter extra set default 'd'", `{"id":7}`, "7|NULL|d"},
		{"alter table t rename extra to note", `{"id":8,"note":"new","extra":"old"}`, "8|NULL|new"},
		{"alter table t drop n, drop note, add m mood, add p pair", `{"id":9,"m":"ok","p":{"a":1,"b":2}}`, "9|ok|(1,2)"},
		{"alter type mood add value 'sad'", `{"id":10,"m":"sad"}`, "10|sad|NULL"},
		{"alter type pair drop attribute a, add attribute c int", `{"id":11,"p":{"b":2,"c":3}}`, "11|NULL|(2,3)"},
	} {
		env.Exec(step.change)
		env.Produce(step.record)
		env.WaitCommitted()
		wantNothingRejected(t, env)
		id, _, _ := strings.Cut(step.row, "|")
		env.WantRows("select * from t where id = "+id, step.row)
	}
	member.Stop()
}

func TestRetypingUnderLoadMakesNoWrongValue(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: "create table t(id int primary key, n int)", Partitions: 2})
	env.Set("batch.max_records", 20)
	member := env.Start()
	member.WaitLog(`"assigned"`)
	sent := 0
	for _, typ := range []string{"real", "int", "float8", "bigint", "numeric", "int", "text"} {
		for partition := range 2 {
			var values []string
			for range 200 {
				values, sent = append(values, fmt.Sprintf(`{"id":%d,"n":%[1]d}`, sent)), sent+1
			}
			env.ProduceTo(env.Topic, partition, values...)
		}
		env.WaitRows(fmt.Sprintf("select count(*) > %d from t", sent-400), "t")
		env.Exec("alter table t alter n type " + typ)
	}
	env.WaitCommitted()
	member.Stop()
	env.WantRows("select count(*) from t where n::numeric = id", fmt.Sprint(sent))
	wantNothingRejected(t, env)
}

func TestAMissingTableOrALostGrantHoldsItsRouteAndNoOther(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ fault, mend, cause string }{
		"missing table": {"alter table t rename to away", "alter table away rename to t", "does not exist"},
		"lost grant":    {"revoke insert on t from ROLE", "grant insert on t to ROLE", "permission denied"},
		"broken trigger": {
			"create function f() returns trigger language plpgsql as $$ begin insert into nowhere values (1); return null; end $$;" +
				"create trigger f after insert on t for each row execute function f()",
			"drop trigger f on t", "nowhere",
		},
		"locked table": {cause: "lock timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			role := testservers.Name(t)
			asRole := strings.NewReplacer("ROLE", role).Replace
			env := harness.New(t, harness.Options{SQL: asRole(numberedTable + `; create table other(id int primary key);
				create role ROLE login password 'p'; create schema oncesink authorization ROLE; grant select, insert on t, other to ROLE`)})
			address, err := url.Parse(env.DatabaseURL)
			mustPass(t, err)
			address.User = url.UserPassword(role, "p")
			env.Set("postgres.url", address.String())
			other := env.NewTopic(1)
			env.AddRoute(other, "other")
			member := env.Start()
			env.Produce(numberedRecords(0, 5)...)
			env.WaitCommitted()

			mend := func() { env.Exec(asRole(c.mend)) }
			if c.fault == "" {
				mend = env.Hold("lock table t in share mode")
			} else {
				env.Exec(asRole(c.fault))
			}
			env.Produce(numberedRecords(5, 10)...)
			member.WaitLog(holdingLine, c.cause)
			env.ProduceTo(other, 0, numberedRecords(0, 3)...)
			env.WaitRows("select count(*) from other", "3")
			if got := env.Committed(env.Topic, 0); got != 5 {
				t.Errorf("committed %d while held, want 5", got)
			}

			mend()
			env.WaitCommitted()
			member.WaitLog(`"resumed"`)
			member.Stop()
			wantNumberedRows(t, env, 10)
		})
	}
}
