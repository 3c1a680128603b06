package e2e

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

const letterCount = "select count(*) from oncesink.dead_letters"

func recordsOf(format string, n int) (values []string) {
	for id := range n {
		values = append(values, fmt.Sprintf(format, id))
	}
	return values
}

// joinedTables has three routes whose tables refer to each other. Each child comes before its parent.
func joinedTables(t *testing.T) (env *harness.Env, produceParents func()) {
	t.Helper()
	env = harness.New(t, harness.Options{Table: "lines", SQL: `create table customers(id int primary key);
		create table orders(id int primary key, customer int references customers);
		create table lines(id int primary key, "order" int references orders)`})
	orders, customers := env.NewTopic(1), env.NewTopic(1)
	env.AddRoute(orders, "orders")
	env.AddRoute(customers, "customers")
	env.Produce(recordsOf(`{"id":%d,"order":%[1]d}`, 500)...)
	env.ProduceTo(orders, 0, recordsOf(`{"id":%d,"customer":%[1]d}`, 500)...)
	return env, func() { env.ProduceTo(customers, 0, recordsOf(`{"id":%d}`, 500)...) }
}

const joinedCounts = `select (select count(*) from customers), (select count(*) from orders), (select count(*) from lines), (` + letterCount + `)`

func TestLettersThatLackAParentHealOnceItArrives(t *testing.T) {
	t.Parallel()
	env, produceParents := joinedTables(t)
	answers, letters := env.NewTopic(1), env.NewTopic(1)
	env.Routes[0] = append(env.Routes[0], "outcomes: {topic: "+answers+"}", "dead_letter_topic: "+letters)
	member := env.Serve()
	env.WaitRows(letterCount+" where retry_at - rejected_at between '2 s' and '40 s'", "1000")
	produceParents()
	env.WaitRows(joinedCounts, "500|500|500|0")
	member.WaitMetric(500, "oncesink_dead_letters_healed_total", `route="lines"`)
	member.WaitMetric(500, "oncesink_records_total", `route="lines"`, `outcome="rejected"`)
	member.Stop()

	answered := map[string]int{}
	for _, o := range outcomesIn(t, env, answers) {
		answered[o.Outcome]++
	}
	if n := len(published(t, env, letters)); n != 500 || fmt.Sprint(answered) != "map[inserted:500 rejected:500]" {
		t.Errorf("%d dead letters were published, and the outcomes %v", n, answered)
	}
}

func TestAJobRetriesBeforeItEnds(t *testing.T) {
	t.Parallel()
	env, produceParents := joinedTables(t)
	env.Load()
	env.WantRows(joinedCounts, "0|0|0|1000")
	env.Exec("update oncesink.dead_letters set retry_at = now() + '5 minutes'")
	produceParents()
	env.Load("--strict")
	env.WantRows(joinedCounts, "500|500|500|0")
}

func TestLettersHealWhenTheirTableChanges(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ table, record, mend string }{
		"a check": {"create table t(id int primary key, v int check (v < 5))", `{"id":1,"v":9}`, "alter table t drop constraint t_v_check"},
		"a partition": {"create table t(id int primary key) partition by range (id)", `{"id":1}`,
			"create table p (like t); alter table t attach partition p for values from (0) to (9)"},
		"a partition's bounds": {
			"create table t(id int primary key) partition by range (id); create table p partition of t for values from (0) to (1)", `{"id":1}`,
			"alter table t detach partition p; alter table t attach partition p for values from (0) to (9)"},
		"a trigger's condition": {`create table t(id int primary key);
			create function f() returns trigger language plpgsql as $$ begin raise exception 'no'; end $$;
			create trigger f before insert on t for each row when (new.id > 0) execute function f()`, `{"id":1}`,
			"create or replace trigger f before insert on t for each row when (new.id > 5) execute function f()"},
		"an index of the same name": {"create table t(id int primary key, v int); create unique index i on t(v); insert into t values (0, 7)",
			`{"id":1,"v":7}`, "drop index i; create index i on t(v); delete from t"},
		"a default": {"create table t(id int primary key, v int not null)", `{"id":1}`, "alter table t alter v set default 0"},
		"a type":    {"create table t(id int primary key, v int2)", `{"id":1,"v":70000}`, "alter table t alter v type int"},
		"an enum":   {"create type e as enum ('a'); create table t(id int primary key, v e[])", `{"id":1,"v":["b"]}`, "alter type e add value 'b'"},
		"a trigger's function": {`create table t(id int primary key);
			create function f() returns trigger language plpgsql as $$ begin raise exception 'no'; end $$;
			create trigger f before insert on t for each row execute function f()`, `{"id":1}`,
			"create or replace function f() returns trigger language plpgsql as $$ begin return new; end $$"},
	} {
		for _, when := range []string{"under a member", "between two jobs"} {
			t.Run(name+" "+when, func(t *testing.T) {
				t.Parallel()
				env := harness.New(t, harness.Options{SQL: c.table, Route: []string{"key: [id]"}})
				env.Produce(c.record, "not JSON")
				env.Load()
				env.WantRows(letterCount+" where retry_at is null", "2")
				if when == "under a member" {
					env.Start().WaitLog("assigned")
				}
				env.Exec(c.mend)
				if when == "between two jobs" {
					env.Load()
				}
				env.WaitRows("select (select count(*) from t), string_agg(code, ' ') from oncesink.dead_letters", "1|decode")
			})
		}
	}
}

func TestLettersThatOutlastTheTimeLimitHealInSmallerBatches(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: "create table t(id int primary key, v int not null)"})
	env.Produce(recordsOf(`{"id":%d}`, 400)...)
	env.Load()
	env.Exec(`alter table t alter v drop not null;
		create function f() returns trigger language plpgsql as $$ begin perform pg_sleep(0.006); return new; end $$;
		create trigger f before insert on t for each row execute function f()`)
	env.Set("postgres.timeout", "2s")
	env.Load("--strict")
	env.WantRows("select count(*) from t", "400")
}

func TestLettersThatNothingCanMendAreNotTriedAgain(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: `create sequence tries; create table t(id int primary key);
		create function f() returns trigger language plpgsql as $$ begin perform nextval('tries'); raise exception 'no'; end $$;
		create trigger f before insert on t for each row execute function f()`})
	env.Produce(`{"id":1}`)
	env.Load()
	const tries = "select last_value from tries"
	first := env.Int(tries)
	env.Load()
	env.WantRows(tries, fmt.Sprint(first))
	env.Exec("alter table t add v int")
	env.Load()
	afterChange := env.Int(tries)
	env.Load()
	if env.WantRows(tries, fmt.Sprint(afterChange)); afterChange == first {
		t.Error("the change of the table made no retry")
	}
}

func TestARoleThatMayNotRemoveLettersIsWarnedOnce(t *testing.T) {
	t.Parallel()
	role := testservers.Name(t)
	env := harness.New(t, harness.Options{SQL: fmt.Sprintf(`create role %q login password 'p';
		create table parent(id int primary key); create table t(id int primary key references parent)`, role)})
	address, err := url.Parse(env.DatabaseURL)
	mustPass(t, err)
	address.User = url.UserPassword(role, "p")
	env.Set("postgres.url", address.String())
	env.Exec(env.Run("check", "--schema-sql").WantStatus(0).Stdout + fmt.Sprintf("revoke delete on oncesink.dead_letters from %q", role))
	env.Produce(`{"id":1}`)
	member := env.Start()
	const lacks = "the role lacks DELETE"
	member.WaitLog(lacks)
	env.Exec("insert into parent values (1)")
	time.Sleep(2500 * time.Millisecond) // two more rounds
	env.WantRows(letterCount, "1")
	env.Exec(fmt.Sprintf("grant delete on oncesink.dead_letters to %q", role))
	waitRowCount(env, 1)
	if lines := member.Lines(lacks); len(lines) != 1 {
		t.Errorf("warned %d times", len(lines))
	}
}

func TestCheckAndStatusSayWhenPartitionsRunOut(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{Route: []string{"key: [id, day]"}, SQL: `
		create table t(id int, day date, primary key (id, day)) partition by range (day);
		create table n(id int primary key) partition by range (id);
		create table n1 partition of n for values from (minvalue) to (90); create table n2 partition of n for values from (90) to (1000)`})
	env.AddRoute(env.Topic, "n")
	for _, step := range []struct{ sql, level, text string }{
		{"select", "warning", "public.t has no partition"},
		{"create table a partition of t for values from ('2020-01-01') to ('2021-01-01')", "warning", "ran out at day = 2021-01-01"},
		{"create table b partition of t for values from ('2021-01-01') to ('2200-01-01')", "warning", "in its last partition"},
		{"create table c partition of t for values from ('2200-01-01') to ('2201-01-01')", "ok", "run out at day = 2201-01-01"},
		{"insert into n values (5)", "ok", "run out at id = 1000"},
		{"insert into n values (95)", "warning", "public.n is in its last partition"},
	} {
		env.Exec(step.sql)
		findings := stdoutJSON[checkReport](t, env.Run("check", "--json")).Findings
		if !slices.ContainsFunc(findings, func(f struct{ Subject, Level, Text, Fix string }) bool {
			return f.Level == step.level && strings.Contains(f.Text, step.text)
		}) {
			t.Errorf("no %s with %q in %v", step.level, step.text, findings)
		}
		env.Run("status").WantStatus(0).WantStdout(step.text)
	}
	env.Exec("create table rest partition of t default; create table n3 partition of n for values from (1000) to (maxvalue)")
	if out := env.Run("status").Stdout; strings.Contains(out, "Partitions") {
		t.Errorf("tables that cannot run out are listed:\n%s", out)
	}
}
