package e2e

import (
	"fmt"
	"testing"

	"oncesink/test/harness"
)

const eventsByDaySQL = `create table t(id int, day int) partition by list (day);
	create table t_0 partition of t for values in (0); create table t_1 partition of t for values in (1);
	create table t_other partition of t default;`

var ledgerRoute = []string{"key: [id]", "unique_by: ledger"}

func TestLedgerMembersRacingOnTheSameKeysStoreAndAnswerEachOnce(t *testing.T) {
	for name, redis := range map[string]bool{"with Redis": true, "without Redis": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const keys, partitions = 1000, 4
			env := harness.New(t, harness.Options{
				SQL: eventsByDaySQL + "create index on t(id); insert into t values (0, 9)", Partitions: partitions, Route: ledgerRoute,
			})
			if env.Set("batch.max_records", 100); !redis {
				env.Set("redis", nil)
			}
			answers := answerTo(env, env.NewTopic(1))
			members := []*harness.Process{env.Start(), env.Start()}
			for _, member := range members {
				member.WaitLog("assigned")
			}
			records := harness.Records(env.Topic, 0)
			for id := range keys {
				for p := range partitions {
					records = append(records, harness.Records(env.Topic, p, fmt.Sprintf(`{"id":%d,"day":%d}`, id, p))...)
				}
			}
			env.ProduceRecords(records...)
			env.WaitCommitted()
			for _, member := range members {
				member.Stop()
			}
			env.WantRows("select count(*), count(distinct id), max(day) filter (where id = 0) from t", "1000|1000|9")
			env.WantRows("select deadlocks from pg_stat_database where datname = current_database()", "0")

			answered, inserted, rows := map[string]bool{}, 0, map[string]bool{}
			for _, o := range outcomesIn(t, env, answers) {
				if source := fmt.Sprint(o.Source); !answered[source] && o.Outcome == "inserted" {
					inserted++
				}
				answered[fmt.Sprint(o.Source)], rows[string(o.Row)] = true, true
			}
			if len(answered) != keys*partitions || inserted != keys-1 || len(rows) != keys {
				t.Errorf("%d records answered, %d as inserted, with %d different rows", len(answered), inserted, len(rows))
			}
		})
	}
}

func TestLedgerIsPrunedFilledAndRepairedByTheCommands(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: eventsByDaySQL, Route: ledgerRoute})
	env.Run("ledger", "prune").WantStatus(0).WantStdout("0 keys removed")
	env.Produce(`{"id":1,"day":0}`, `{"id":1,"day":1}`, `{"id":2,"day":1}`, `{"id":3,"day":0}`)
	member := env.Start()
	member.WaitLog("CREATE INDEX ON public.t")
	env.WaitCommitted()

	env.Exec("drop table t_1")
	env.Run("ledger", "prune", "--json").WantStatus(0).WantStdout(`"key_space": "public.t (id)"`, `"removed": 1`)
	env.Exec("delete from t where id = 3; insert into t values (4, 7)")
	env.Run("ledger", "fill").WantStatus(0).WantStdout("filled")
	env.Produce(`{"id":4,"day":0}`)
	env.WaitCommitted()
	env.Run("replay", "--from", "earliest").WantStatus(0)
	env.WantRows("select * from t order by id", "1|0", "2|1", "3|0", "4|7")
	member.Stop()
	env.Run("ledger", "prune", "--route", "other").WantStatus(2).WantStderr(`"other"`)
}
