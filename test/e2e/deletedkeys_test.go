package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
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
	env.WantRows(deletedKeysSQL, "{1}")
	env.Run("ledger", "prune", "--older-than", "0s").WantStatus(0)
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
