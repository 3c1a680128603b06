package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

func TestRunLoadsOneRowPerKey(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: "create table t(id text primary key, v int)"})
	env.Produce(`{"id":"a","v":1}`, `{"id":"a","v":2}`, `{"id":"b"}`)
	env.Load()
	env.WantRows("select * from t order by id", "a|1", "b|NULL")
	if got := env.Committed(env.Topic, 0); got != 3 {
		t.Errorf("committed %d, want 3", got)
	}
}

func TestOneRouteRunsFromFlagsOrTheEnvironmentAlone(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	brokers := strings.Join(env.Kafka.Brokers, ",")
	env.Produce(numberedRecords(0, 2)...)
	harness.Start(t, harness.Command{Args: []string{
		"run", "--until-caught-up", "--brokers", brokers, "--group", env.Group, "--postgres-url", env.DatabaseURL, "--topic", env.Topic, "--table", "t",
	}}).Wait().WantStatus(0)
	wantNumberedRows(t, env, 2)

	env.Produce(numberedRecords(2, 4)...)
	harness.Start(t, harness.Command{Args: []string{"run", "--until-caught-up"}, Environ: []string{
		"ONCESINK_KAFKA_BROKERS=" + brokers, "ONCESINK_KAFKA_GROUP=" + env.Group, "ONCESINK_POSTGRES_URL=" + env.DatabaseURL,
		"ONCESINK_TOPIC=" + env.Topic, "ONCESINK_TABLE=t",
	}}).Wait().WantStatus(0)
	wantNumberedRows(t, env, 4)
}

func TestAnUnsuitableTableStopsTheStartWithSQLThatFixesIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ sql, fix string }{
		"no index":         {"create table t(id int, v text)", `CREATE UNIQUE INDEX ON public.t ("id");`},
		"partial index":    {"create table t(id int, v text); create unique index on t (id) where id > 0", `CREATE UNIQUE INDEX ON public.t ("id");`},
		"deferrable index": {"create table t(id int unique deferrable, v text)", "ALTER TABLE public.t DROP CONSTRAINT t_id_key, ADD CONSTRAINT t_id_key UNIQUE (id);"},
		"unlogged":         {"create unlogged table t(id int primary key, v text)", "ALTER TABLE t SET LOGGED;"},
	} {
		t.Run(name, func(t *testing.T) {
			env := harness.New(t, harness.Options{SQL: c.sql, Route: []string{"key: [id]"}})
			env.Produce(numberedRecords(0, 1)...)
			env.Run("run").WantStatus(2).WantStderr(c.fix)
			env.Exec(c.fix)
			env.Set("postgres.write", "on_conflict") // COPY would take a table that ON CONFLICT refuses
			env.Load()
			wantNumberedRows(t, env, 1)
		})
	}
}

func TestMembersCreateTheSchemaAtOnce(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 10)...)
	// An uncommitted schema of the same name stops the first member half-way, until all have come.
	release := env.Hold("create schema oncesink")
	var members []*harness.Process
	for range 3 {
		members = append(members, env.Start("--until-caught-up"))
	}
	env.WaitRows("select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'", "3")
	release()
	for _, member := range members {
		member.Wait().WantStatus(0)
	}
	wantNumberedRows(t, env, 10)
}

func TestTheProgressLineCountsEveryRecordAndTheLag(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Set("log.interval", "50ms")
	env.ProduceRecords(append(harness.Records("", 0, `{"id":1}`, `{"id":2}`, `{"id":3}`, `{"id":1}`, `{"id":1}`, `{`), &kgo.Record{})...)
	release := env.Hold("lock table t in share mode")
	member := env.Start()
	member.WaitLog(`"progress"`, `"rows":0`, `"lag":7`)
	release()
	member.WaitLog(`"progress"`, `"rows":3`, `"duplicates":2`, `"dead_letters":1`, `"skipped":1`, `"records_per_second":`, `"lag":0`)
	for line := range strings.Lines(member.Stop().Stderr) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
	if member.Stdout() != "" {
		t.Error("run wrote to standard output")
	}
}

func TestADeadLetterKeepsTheWholeRecordAndTheLogKeepsNoneOfIt(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: `create type mood as enum ('ok');
		create table t(id text primary key, n int, m mood, v text check (v = 'ok'), u text unique)`, Route: []string{"key: [id]"}})
	env.Set("log.level", "debug")
	env.ProduceRecords(&kgo.Record{
		Key: []byte("private\x00\xff"), Value: []byte("private\xfe\x00"), Timestamp: time.UnixMilli(time.Now().UnixMilli()),
		Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("private\x00")}, {Key: "h"}, {Key: "", Value: []byte{}}},
	})
	env.Produce(`{"id":"private1","n":"private"}`, `{"id":"private2","m":"private"}`, `{"id":"private3","v":"private"}`,
		`{"id":"private4","u":"private","spare":"private"}`, `{"id":"private5","u":"private"}`)
	log := env.Load().WantStderr("dead letters", `"field":"spare"`).Stderr
	if strings.Contains(log, "private") {
		t.Error("the log holds a payload")
	}
	env.WantRows("select kafka_offset, column_name, strpos(reason, column_name) > 0 from oncesink.dead_letters order by 1",
		"0||t", "1|n|t", "2|m|t", "3|v|t", "5|u|t")
	env.WantRows(`select key = 'private\000\377', value = 'private\376\000', headers = array[['h', 'private\000'], ['h', null], ['', '']]::bytea[]
		from oncesink.dead_letters where kafka_offset = 0`, "t|t|t")
}

func TestColumnsTakeTheKeyHeadersAndCoordinates(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{
		Partitions: 2,
		SQL:        "create table t(id int primary key, trace text, topic text, part int, pos bigint, at timestamptz)",
		Route:      []string{"columns: {id: key.id, trace: header.trace, topic: kafka.topic, part: kafka.partition, pos: kafka.offset, at: kafka.timestamp}"},
	})
	at := time.UnixMilli(time.Now().UnixMilli())
	env.ProduceRecords(&kgo.Record{
		Partition: 1, Key: []byte(`{"id":7}`), Value: []byte("{}"), Timestamp: at, Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("abc")}},
	})
	env.Load()
	env.WantRows("select id, trace, topic, part, pos, (extract(epoch from at) * 1000)::bigint from t", fmt.Sprintf("7|abc|%s|1|0|%d", env.Topic, at.UnixMilli()))
}

func TestRoutesShareTopicsAndTables(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable + "; create table kinds(v text primary key check (v <> 'v1'))"})
	second := env.NewTopic(1)
	env.AddRoute(env.Topic, "kinds")
	env.AddRoute(second, "t")
	env.Produce(numberedRecords(0, 3)...)
	env.ProduceTo(second, 0, numberedRecords(2, 5)...)
	env.Load()
	env.WantRows("select id from t order by id", "0", "1", "2", "3", "4")
	env.WantRows("select v from kinds order by v", "v0", "v2")
	env.WantRows("select table_name, kafka_offset from oncesink.dead_letters", "public.kinds|1")
}

func TestAPatternReadsMatchingTopicsIncludingLaterOnes(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable + "; create table plain(id int primary key)"})
	stem := testservers.Name(t)
	env.Routes = [][]string{{"topic_pattern: ^" + stem + `\.[a-z]$`, "table: t"}}
	env.AddRoute(env.Topic, "plain")
	fill := func(suffix string, from, to int) {
		mustPass(t, env.Kafka.CreateTopic(t.Context(), stem+suffix, 1, nil))
		env.ProduceTo(stem+suffix, 0, numberedRecords(from, to)...)
	}
	fill(".a", 0, 2)
	fill(".other", 100, 101)
	env.Produce(`{"id":50}`)
	env.Load()
	wantNumberedRows(t, env, 2)
	env.WantRows("table plain", "50")

	member := env.Start()
	member.WaitLog("assigned")
	fill(".b", 1, 4)
	env.WaitCommitted(stem + ".b")
	member.Stop()
	wantNumberedRows(t, env, 4)
}
