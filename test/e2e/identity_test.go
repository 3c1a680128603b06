package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// beforeTopicIDs has the cluster pass for Kafka 2.7 to new clients, for as long as the result is set.
func beforeTopicIDs(t *testing.T, env *harness.Env) *atomic.Bool {
	t.Helper()
	versions, err := kmsg.NewPtrApiVersionsRequest().RequestWith(t.Context(), env.Client)
	mustPass(t, err)
	old := new(atomic.Bool)
	old.Store(true)
	env.Kafka.Fake.ControlKey(kmsg.ApiVersions.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		env.Kafka.Fake.KeepControl()
		resp := req.ResponseKind().(*kmsg.ApiVersionsResponse)
		for _, key := range versions.ApiKeys {
			if most, known := kversion.V2_7_0().LookupMaxKeyVersion(key.ApiKey); known {
				key.MaxVersion = min(key.MaxVersion, most)
				resp.ApiKeys = append(resp.ApiKeys, key)
			}
		}
		return resp, nil, old.Load()
	})
	return old
}

func TestATopicThatGainsAnIDIsTheSameTopic(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{
		Kafka: testservers.NewKafka(t, testservers.KafkaOptions{}),
		SQL:   "create table t(id int, topic uuid, o bigint, primary key (topic, o))",
		Route: []string{"columns: {topic: kafka.topic_id, o: kafka.offset}"},
	})
	env.Set("kafka.protocol", "classic")
	old := beforeTopicIDs(t, env)
	env.Produce(numberedRecords(0, 3)...)
	env.Load()
	const noID = "00000000-0000-0000-0000-000000000000"
	env.WantRows("select topic_id from oncesink.checkpoints", noID)
	env.Exec("delete from t where id = 0")

	old.Store(false)
	env.Produce(numberedRecords(3, 5)...)
	env.Run("status").WantStatus(0).WantStdout("Lag           2")
	env.Load()
	env.WantRows(idList, "1 2 3 4")

	t.Log("a replay and another group see the id that was first seen")
	env.Run("replay", "--from", "earliest").WantStatus(0)
	env.Load("--group", env.Group+"-other")
	env.WantRows("select topic, count(*) from t group by 1", noID+"|5")

	t.Log("the next id is a new topic's")
	recreateTopic(t, env, 1)
	env.Produce(numberedRecords(5, 12)...)
	env.Load()
	env.WantRows("select count(distinct topic), count(*), count(distinct id) from t", "2|12|12")
}

const swapTable = `create table copy (like t including all); insert into copy table t;
	alter table t rename to old; alter table copy rename to t; drop table old`

func TestATableThatIsSwappedInIsHeldUntilItIsAdopted(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 4)...)
	member := env.Start()
	env.WaitCommitted()
	env.Run("adopt").WantStatus(1).WantStderr("no other table")
	removeRecords(t, env, 1)
	env.Exec("delete from t where id = 2; " + swapTable)
	env.Produce(numberedRecords(4, 6)...)
	member.WaitLog(holdingLine, "oncesink adopt --route t")
	env.Run("check").WantStatus(1).WantStdout("oncesink adopt")
	env.WantRows(idList, "0 1 3")

	env.Run("adopt").WantStatus(0)
	env.WaitCommitted()
	env.WantRows(idList, "0 1 3 4 5")
	wantNoAlarm(t, member)
	env.WantRows("select count(*) from oncesink.losses", "0")

	t.Log("one that lacks rows is filled again")
	member.Stop()
	env.Exec(swapTable)
	env.Run("run", "--until-caught-up").WantStatus(2).WantStderr("--refill")
	env.Run("adopt", "--refill").WantStatus(0)
	env.Run("run", "--until-caught-up").WantStatus(1).WantStderr(retentionRemoved)
	wantNumberedRows(t, env, 6)
}

func TestACopyThatAnotherGroupKeptCurrentIsHeldToo(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable + "; create table green (like t including all)"})
	env.Produce(numberedRecords(0, 3)...)
	env.Load()
	env.Load("--group", env.Group+"-green", "--table", "green")
	env.Exec("delete from green where id = 1; drop table t; alter table green rename to t")
	catchUp(env).WantStatus(2).WantStderr("oncesink adopt")
	env.Run("adopt").WantStatus(0)
	env.Load()
	env.WantRows(idList, "0 2")
}

func TestARenamedTableKeepsItsCheckpoints(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 3)...)
	env.Load()
	name := "t"
	for i, next := range []string{"renamed", "t"} {
		env.Exec(fmt.Sprintf("delete from %s; alter table %[1]s rename to %s", name, next))
		env.Produce(numberedRecords(3+i, 4+i)...)
		name = next
		env.Load("--table", name)
		env.WantRows("select id from "+name, fmt.Sprint(3+i))
	}
}

func TestAMemberLeavesADatabaseThatAwaitsItsRestoreEmpty(t *testing.T) {
	t.Parallel()
	server := testservers.NewPostgres(t, testservers.PostgresOptions{})
	address, err := server.CreateDatabase(t.Context(), "shop")
	mustPass(t, err)
	env := harness.New(t, harness.Options{SQL: numberedTable, DatabaseURL: address})
	env.Produce(numberedRecords(0, 4)...)
	member := env.Start()
	env.WaitCommitted()
	dump := filepath.Join(t.TempDir(), "dump")
	postgresTool(t, "pg_dump", "--format=custom", "--file="+dump, address)

	env.Exec("drop table t; drop schema oncesink cascade")
	env.Produce(numberedRecords(4, 10)...)
	member.WaitLog(holdingLine, "does not exist")
	postgresTool(t, "pg_restore", "--single-transaction", "--dbname="+address, dump)
	waitRowCount(env, 10)
}

func TestACopyOfTheSchemaWithoutItsRowsLoads(t *testing.T) {
	t.Parallel()
	server := testservers.NewPostgres(t, testservers.PostgresOptions{})
	env := harness.New(t, harness.Options{SQL: numberedTable + "; create table l(id int)", DatabaseURL: server.URL})
	env.AddRoute(env.Topic, "l", "key: [id]", "unique_by: ledger")
	env.Produce(numberedRecords(0, 4)...)
	env.Load()
	dump := filepath.Join(t.TempDir(), "dump")
	postgresTool(t, "pg_dump", "--schema-only", "--format=custom", "--file="+dump, server.URL)
	postgresTool(t, "pg_restore", "--clean", "--dbname="+server.URL, dump)

	env.WantRows("select count(*) from oncesink.migrations", "0")
	env.Run("check").WantStatus(0)
	if log := env.Load().Stderr; strings.Contains(log, holdingLine) {
		t.Errorf("held: %s", log)
	}
	wantNumberedRows(t, env, 4)
	env.WantRows("select count(*) from l", "4")
}
