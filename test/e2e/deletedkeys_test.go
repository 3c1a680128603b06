package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

const deletedKeysSQL = "select key from oncesink.deleted_keys order by key"

func changesEnv(t *testing.T, route ...string) *harness.Env {
	env := harness.New(t, harness.Options{Partitions: 1, SQL: "create table t(id int primary key, v int check (v > 0), _oncesink bytea)"})
	env.Routes = nil
	env.AddRoute(env.Topic, "t", append(route, "keep: last")...)
	return env
}

func tombstone(env *harness.Env, key string) {
	env.ProduceRecords(&kgo.Record{Topic: env.Topic, Key: []byte(key)})
}

func TestPruningForgetsADeletedKeyOnlyOnceNothingOlderIsLeft(t *testing.T) {
	t.Parallel()
	env := changesEnv(t)
	env.Produce(`{"id":1,"v":1}`)
	tombstone(env, `{"id":1}`)
	env.Produce(`{"id":2,"v":-1}`)
	env.Load()
	tombstone(env, `{"id":2}`)
	env.Produce(`{"id":3,"v":1}`)
	tombstone(env, `{"id":3}`)
	env.Load()
	prune := func(args ...string) { env.Run(append([]string{"ledger", "prune"}, args...)...).WantStatus(0) }

	prune()
	env.WantRows(deletedKeysSQL, "{1}", "{2}", "{3}")

	removeRecords(t, env, 4)
	prune("--older-than", "1h")
	env.WantRows(deletedKeysSQL, "{1}", "{2}", "{3}")
	prune()
	env.WantRows(deletedKeysSQL, "{2}", "{3}") // a dead letter is older than both

	env.Exec("delete from oncesink.dead_letters")
	env.Run("ledger", "prune").WantStatus(0).WantStdout("public.t (deleted keys)", "1 key removed")
	env.WantRows(deletedKeysSQL, "{3}")
	env.Run("replay", "--from", "earliest").WantStatus(0)
	env.WantRows("select count(*) from t", "0")
}

func TestPruningARouteWithAVersionNeedsAnAge(t *testing.T) {
	t.Parallel()
	env := changesEnv(t, "version: [v]")
	tombstone(env, `{"id":1}`)
	env.Load()
	env.Run("ledger", "prune").WantStatus(2).WantStderr("--older-than")
	env.Exec("update oncesink.deleted_keys set deleted_at = now() - interval '2 hours'")
	env.ProduceRecords(&kgo.Record{Topic: env.Topic, Value: []byte(`{"id":2,"v":1}`), Timestamp: time.Now().Add(-90 * time.Minute)})
	removeRecords(t, env, 1)
	env.Run("ledger", "prune", "--older-than", "1h").WantStatus(0)
	env.WantRows(deletedKeysSQL, "{1}") // a record came within an hour of the delete

	removeRecords(t, env, 2)
	env.Run("ledger", "prune", "--older-than", "1h").WantStatus(0)
	env.WantRows(deletedKeysSQL)
}

func TestATruncateIsADeadLetterBeforeTheOtherPartitionsHaveCheckpoints(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{
		Partitions: 2, SQL: "create table t(id int primary key, _oncesink bytea)", Route: []string{"keep: last", "envelope: debezium"},
	})
	env.ProduceTo(env.Topic, 0, `{"op":"c","source":{},"after":{"id":1}}`, `{"op":"t","source":{}}`)
	env.Run("replay", "--from", "earliest", "--partition", "0").WantStatus(0)
	env.WantRows("select id, (select code from oncesink.dead_letters) from t", "1|unordered")
}

func TestAChangeThatATriggerPassesOverIsADeadLetter(t *testing.T) {
	t.Parallel()
	env := changesEnv(t)
	env.Exec(`create function pass() returns trigger language plpgsql as 'begin return null; end';
		create trigger pass before update or delete on t for each row when (old.id < 3) execute function pass()`)
	env.Produce(`{"id":1,"v":1}`, `{"id":2,"v":1}`, `{"id":3,"v":1}`)
	env.Load()
	env.Produce(`{"id":1,"v":2}`, `{"id":3,"v":2}`)
	tombstone(env, `{"id":2}`)
	env.Load()
	env.WantRows("select id, v from t order by id", "1|1", "2|1", "3|2")
	env.WantRows("select kafka_offset, code from oncesink.dead_letters order by 1", "3|23000", "5|23000")
	env.WantRows(deletedKeysSQL)
}

func TestAnOvertakenLetterWithALargeValueStays(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{
		SQL: "create table t(id int primary key, n int check (n > 0), body text, _oncesink bytea)", Route: []string{"keep: last", "envelope: debezium"},
	})
	event := func(n int, body string) string {
		return fmt.Sprintf(`{"op":"u","source":{},"after":{"id":1,"n":%d,"body":%q}}`, n, body)
	}
	env.ProduceTo(env.Topic, 0, event(1, "old"), event(-1, "small"), event(-1, strings.Repeat("x", 3000)), event(2, "__debezium_unavailable_value"))
	env.Load("--set", "batch.max_records=1")
	env.Run("dead-letters", "retry").WantStatus(1)
	env.WantRows("select kafka_offset, code from oncesink.dead_letters", "2|overtaken")
}

func TestKeepingTheLastRecordIsRefusedWithoutTopicIDs(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{
		Kafka: testservers.NewKafka(t, testservers.KafkaOptions{}),
		SQL:   "create table t(id int primary key, _oncesink bytea)", Route: []string{"keep: last"},
	})
	env.Set("kafka.protocol", "classic")
	beforeTopicIDs(t, env)
	env.Produce(`{"id":1}`)
	env.Run("run", "--until-caught-up").WantStatus(2).WantStderr("give topics ids")
	env.WantRows("select count(*) from t", "0")
}
