package e2e

import (
	"fmt"
	"testing"

	"oncesink/test/harness"
)

const (
	readApart    = "reading the table apart"
	readTogether = "reading the tables together again"
	// neverBack fails any transaction that sets a checkpoint of t back.
	neverBack = `create function never_back() returns trigger language plpgsql as $$ begin
			if new.next_offset < old.next_offset then raise exception 'set back'; end if; return new; end $$;
		create trigger never_back before update on oncesink.checkpoints for each row when (new.table_name = 'public.t')
			execute function never_back()`
)

// twoTables loads one topic of two partitions into u and t, and answers for t.
func twoTables(t *testing.T) (env *harness.Env, answers string) {
	t.Helper()
	env = harness.New(t, harness.Options{Partitions: 2, Table: "u", SQL: numberedTable + "; create table u(id int primary key, v text)"})
	answers = env.NewTopic(1)
	env.AddRoute(env.Topic, "t", "outcomes: {topic: "+answers+"}")
	return env, answers
}

func produceToBoth(env *harness.Env, from, to int) {
	env.ProduceTo(env.Topic, 0, numberedRecords(from, (from+to)/2)...)
	env.ProduceTo(env.Topic, 1, numberedRecords((from+to)/2, to)...)
}

func TestAHeldTableNeitherStopsNorSetsBackTheOtherOfItsTopic(t *testing.T) {
	t.Parallel()
	bySQL := func(harm, mend string) func(*harness.Env) func() {
		return func(env *harness.Env) func() {
			env.Exec(harm)
			return func() { env.Exec(mend) }
		}
	}
	for name, harm := range map[string]func(*harness.Env) (mend func()){
		"missing":    bySQL("alter table u rename to away", "alter table away rename to u"),
		"made again": bySQL("drop table u", "create table u(id int primary key, v text)"),
		"broken": bySQL(`create function f() returns trigger language plpgsql as $$ begin perform from nowhere; return new; end $$;
			create trigger f before insert on u for each row execute function f()`, "create table nowhere()"),
		"locked": func(env *harness.Env) func() { return env.Hold("lock table u") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env, answers := twoTables(t)
			produceToBoth(env, 0, 4)
			member := env.Serve()
			env.WaitCommitted()
			env.Exec(neverBack)

			mend := harm(env)
			produceToBoth(env, 4, 8)
			member.WaitLog(holdingLine, "for route u")
			produceToBoth(env, 8, 12)
			waitRowCount(env, 12)
			if committed := env.Committed(env.Topic, 0); committed > 2 {
				t.Errorf("offset %d is committed, past the table that is held", committed)
			}

			t.Log("nor after a restart")
			member.Stop()
			produceToBoth(env, 12, 16)
			member = env.Serve()
			waitRowCount(env, 16)

			mend()
			env.WaitRows("select count(*) from u", "16")
			member.WaitLog(readTogether)
			produceToBoth(env, 16, 20)
			env.WaitCommitted()
			env.WantRows("select count(*) from u", "20")
			wantNumberedRows(t, env, 20)
			answered := map[string]int{}
			for _, o := range outcomesIn(t, env, answers) {
				answered[o.Outcome]++
			}
			if fmt.Sprint(answered) != "map[inserted:20]" {
				t.Errorf("outcomes: %v", answered)
			}
		})
	}
}

// CREATE INDEX takes this lock. The table can be described and claimed, and each write fails only after the lock timeout.
func TestATableThatTakesNoWritesStaysApartUntilItDoes(t *testing.T) {
	t.Parallel()
	env, _ := twoTables(t)
	member := env.Serve()
	produceToBoth(env, 0, 4)
	env.WaitCommitted()

	release := env.Hold("lock table u in share mode")
	produceToBoth(env, 4, 8)
	member.WaitLog(holdingLine, "for route u")
	if lines := member.Lines(readTogether); len(lines) > 0 {
		t.Errorf("the table rejoined while it was locked: %s", lines[0])
	}
	release()
	member.WaitLog(readTogether)
	env.WaitRows("select count(*) from u", "8")
}

func TestALockedTableDoesNotUseUpTheTimeOfTheOtherOfItsTopic(t *testing.T) {
	t.Parallel()
	env, _ := twoTables(t)
	env.Set("postgres.timeout", "3s")
	env.Load()
	env.Hold("lock table u")
	produceToBoth(env, 0, 4)
	env.Start()
	waitRowCount(env, 4)
}

func TestAJobLoadsTheOtherTablesBeforeItFailsForARefusedOne(t *testing.T) {
	t.Parallel()
	env, _ := twoTables(t)
	env.Load()
	env.Exec("alter table u rename to away")
	produceToBoth(env, 0, 6)
	catchUp(env).WantStatus(2).WantStderr("for route u was not loaded to its end")
	wantNumberedRows(t, env, 6)

	t.Log("a table that was never loaded may be a mistake, and stops the start")
	env.Routes[0][1] = "table: mistyped"
	env.Start().Wait().WantStatus(2).WantStderr("mistyped")
}

func TestATableThatIsAddedFillsBesideTheOthersAndLeavesThemAsTheyAre(t *testing.T) {
	t.Parallel()
	for name, records := range map[string]int{"a little behind": 10, "far behind": 25_000} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: numberedTable + "; create table u(id int primary key)"})
			env.Produce(numberedRecords(0, 3)...)
			env.Load()
			env.Produce(numberedRecords(3, records)...)
			env.Run("reset", "--to", fmt.Sprint(records-1), "--yes").WantStatus(0)
			env.Load()
			env.Exec("delete from t where id = 1; " + neverBack)
			removeRecords(t, env, 1)

			env.AddRoute(env.Topic, "u")
			env.Produce(numberedRecords(records, records+1)...)
			member := env.Start("--until-caught-up")
			member.Wait().WantStatus(0)
			env.WantRows(idList, fmt.Sprintf("0 2 %d %d", records-1, records))
			env.WantRows("select count(*) from u", fmt.Sprint(records))
			if apart := len(member.Lines(readApart)) > 0; apart != (name == "far behind") {
				t.Errorf("read apart: %t", apart)
			}
		})
	}
}
