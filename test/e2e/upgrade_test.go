package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// released is the commit that first stored schema 4 and commits with the metadata oncesink/1.
const released = "2ade76a"

func TestWhatTheReleasedBuildStoredIsReadOn(t *testing.T) {
	t.Parallel()
	old := testservers.BinaryAt(t, released)
	role := testservers.Name(t)
	env := harness.New(t, harness.Options{Partitions: 2, SQL: fmt.Sprintf(`create role %q login password 'p';
		create table t(id int primary key, v text check (v <> 'bad')); create table l(id int, v text); create index on l(id)`, role)})
	answers := env.Topic + "-answers"
	env.AddRoute(env.Topic, "l", "key: [id]", "unique_by: ledger")
	env.Routes[0] = append(env.Routes[0], "outcomes: {topic: "+answers+"}")
	startOld := func(args ...string) *harness.Process {
		return harness.Start(t, harness.Command{Binary: old, Args: append([]string{"-c", env.ConfigFile()}, args...)})
	}
	administrator := env.DatabaseURL
	address, err := url.Parse(administrator)
	mustPass(t, err)
	address.User = url.UserPassword(role, "p")
	env.Set("postgres.url", address.String())
	env.Exec(startOld("check", "--schema-sql").Wait().WantStatus(0).Stdout)

	t.Log("the released build leaves checkpoints, commits, a dead letter, a ledger and a full outbox")
	mustPass(t, env.Kafka.CreateTopic(t.Context(), answers, 1, nil))
	env.Produce(append(numberedRecords(0, 5), `{"id":100,"v":"bad"}`)...)
	env.ProduceTo(env.Topic, 1, numberedRecords(5, 8)...)
	startOld("run", "--until-caught-up").Wait().WantStatus(0)
	_, err = env.Admin.DeleteTopic(t.Context(), answers)
	mustPass(t, err)
	env.Routes = env.Routes[:1]
	env.Produce(numberedRecords(8, 10)...)
	member := startOld("run")
	env.WaitRows("select count(*) from oncesink.outbox", "1")
	member.Stop()
	mustPass(t, env.Kafka.CreateTopic(t.Context(), answers, 1, nil))
	env.AddRoute(env.Topic, "l", "key: [id]", "unique_by: ledger")
	env.Exec("delete from t where id = 0; delete from l where id = 0") // reading again would bring them back

	t.Log("an administrator migrates, and needs to grant nothing")
	env.Run("status").WantStatus(0)
	env.Run("ledger", "fill", "--postgres-url", administrator).WantStatus(0)
	env.Run("check").WantStatus(0)
	env.ProduceTo(env.Topic, 1, numberedRecords(7, 12)...)
	if log := env.Load().Stderr; strings.Contains(log, "from_offset") {
		t.Errorf("the upgrade raised an alarm: %s", log)
	}
	env.WantRows(idList, "1 2 3 4 5 6 7 8 9 10 11")
	env.WantRows("select count(*), count(distinct id), min(id) from l", "12|12|1")
	env.WantRows("select count(*) from oncesink.outbox", "0")
	var got []string
	for _, o := range outcomesIn(t, env, answers) {
		got = append(got, fmt.Sprint(o.Source.Partition, "/", o.Source.Offset, " ", o.Outcome))
	}
	if want := "0/6 inserted,0/7 inserted,1/3 duplicate,1/4 duplicate,1/5 duplicate,1/6 inserted,1/7 inserted"; strings.Join(got, ",") != want {
		t.Errorf("outcomes:\n got %s\nwant %s", strings.Join(got, ","), want)
	}
	env.Exec("alter table t drop constraint t_v_check")
	env.Run("dead-letters", "retry").WantStatus(0)
	env.WantRows("select v from t where id = 100", "bad")

	t.Log("the released build can be rolled back to")
	env.Produce(numberedRecords(12, 13)...)
	startOld("run", "--until-caught-up").Wait().WantStatus(0)
	env.WantRows(idList, "1 2 3 4 5 6 7 8 9 10 11 12 100")
}

func TestASchemaOfALaterVersionIsRefusedAndALaterRevisionIsNot(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Load()
	env.Exec("update oncesink.migrations set revision = 1000")
	env.Produce(numberedRecords(0, 2)...)
	env.Load()
	wantNumberedRows(t, env, 2)
	env.Exec("insert into oncesink.migrations (version) values (1000)")
	catchUp(env).WantStatus(2).WantStderr("upgrade oncesink")
}
