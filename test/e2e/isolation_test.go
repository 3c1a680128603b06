package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"oncesink/test/harness"
)

// troubledTopics adds n topics, each with a backlog that could fill the queue alone, for the tables troubled0 and on.
// A statement in prepare, with %[1]s for the table, gives each its trouble.
func troubledTopics(env *harness.Env, n int, prepare string) (tables []string) {
	const partitions, perPartition = 2, 20_000
	padding := strings.Repeat("x", 300)
	for i := range n {
		table, topic := fmt.Sprint("troubled", i), env.NewTopic(partitions)
		env.Exec(fmt.Sprintf("create table %[1]s(id int primary key, v text);"+prepare, table))
		env.AddRoute(topic, table)
		for p := range partitions {
			values := make([]string, perPartition)
			for id := range values {
				values[id] = fmt.Sprintf(`{"id":%d,"v":"%s"}`, p*perPartition+id, padding)
			}
			env.ProduceTo(topic, p, values...)
		}
		tables = append(tables, table)
	}
	return tables
}

// trickle sends the Env's topic a record at a time, each once the one before is a row, and logs the longest wait.
func trickle(t *testing.T, env *harness.Env, from, to int) {
	t.Helper()
	var longest, sum time.Duration
	for id := from; id < to; id++ {
		time.Sleep(100 * time.Millisecond)
		sent := time.Now()
		env.Produce(numberedRecords(id, id+1)...)
		waitRowCount(env, id+1)
		longest, sum = max(longest, time.Since(sent)), sum+time.Since(sent)
	}
	t.Logf("latency: mean %s, longest %s", (sum / time.Duration(to-from)).Round(time.Millisecond), longest.Round(time.Millisecond))
}

func TestRowsArriveWhileOtherTablesFirstBatchesAreStillRunning(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 4} {
		t.Run(fmt.Sprint(n, " slow"), func(t *testing.T) {
			t.Parallel()
			// The triggers wait for the test, so its result does not hang on the machine's speed.
			env := harness.New(t, harness.Options{SQL: numberedTable + `;
				create table go_on();
				create function slow() returns trigger language plpgsql as $$
					begin while not exists (select from go_on) loop perform pg_sleep(0.05); end loop; return null; end $$`})
			env.Set("postgres.timeout", "10m")
			tables := troubledTopics(env, n, "create trigger slow after insert on %[1]s for each statement execute function slow()")
			member := env.Start()
			env.WaitRows("select count(distinct relation) from pg_locks where database = (select oid from pg_database "+
				"where datname = current_database()) and mode = 'RowExclusiveLock' and relation::regclass::text ~ '^troubled.$'", fmt.Sprint(n))
			trickle(t, env, 0, 20)

			// A backlog of its own needs more than a place in the queue for one record.
			env.Produce(numberedRecords(20, 50_000)...)
			waitRowCount(env, 50_000)
			for _, table := range tables {
				env.WantRows("select count(*) from "+table, "0")
			}

			env.Exec("insert into go_on default values")
			for _, table := range tables {
				env.WaitRows("select count(*) from "+table, "40000")
			}
			if lines := member.Lines("interrupted"); len(lines) > 0 {
				t.Errorf("a batch failed: %s", lines[0])
			}
		})
	}
}

func TestRowsArriveWhileOtherTablesAreLocked(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	tables := troubledTopics(env, 4, "")
	release := env.Hold("lock table troubled0, troubled1, troubled2, troubled3 in share mode")
	member := env.Start()
	env.WaitBlocked()
	trickle(t, env, 0, 20)
	member.WaitLog(holdingLine)
	trickle(t, env, 20, 40)

	release()
	for _, table := range tables {
		env.WaitRows("select count(*) from "+table, "40000")
	}
}

func TestALockedTableWithManyTopicsLeavesConnectionsForTheOthers(t *testing.T) {
	t.Parallel()
	const topics = 24
	env := harness.New(t, harness.Options{SQL: numberedTable + "; create table u(id int primary key)"})
	var names []string
	for range topics {
		names = append(names, env.NewTopic(1))
	}
	env.Routes = append(env.Routes, []string{"topic_pattern: '" + strings.Join(names, "|") + "'", "table: u"})
	env.Load()

	release := env.Hold("lock table u")
	for id, name := range names {
		env.ProduceTo(name, 0, fmt.Sprintf(`{"id":%d}`, id))
	}
	env.Start().WaitLog("assigned")
	env.WaitBlocked()
	trickle(t, env, 0, 8)
	const waiting = "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
	if n := env.Int(waiting); n > 1 {
		t.Errorf("%d connections wait for the table", n)
	}
	release()
	env.WaitRows("select count(*) from u", fmt.Sprint(topics))
}

func TestABatchCanBeLargerThanTheDefaultQueue(t *testing.T) {
	t.Parallel()
	const records, size = 160, 512 << 10
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Set("batch.max_bytes", "64MiB")
	env.Set("batch.linger", "1m")
	for id := range records {
		env.Produce(fmt.Sprintf(`{"id":%d,"v":"%s"}`, id, strings.Repeat("x", size)))
	}
	env.Start()
	// With no end to the linger, a batch goes once it is half full.
	env.WaitRows("select count(*) > 0 from t", "t")
	if first := env.Int("select count(*) from t where xmin = (select xmin from t where id = 0)"); first*size < 30<<20 {
		t.Errorf("the first batch has %d MiB", first*size>>20)
	}
}
