package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"oncesink/test/harness"
)

const initColumnsSQL = `select string_agg(attname || ' ' || format_type(atttypid, null), ', ' order by attnum) from pg_attribute where attrelid = 't'::regclass and attnum > 0`

const coordinateKey = "kafka_topic_id, kafka_partition, kafka_offset"

// initAndLoad applies what init proposes, and runs with the file that it wrote.
func initAndLoad(t *testing.T, env *harness.Env, flags ...string) harness.Result {
	file := filepath.Join(t.TempDir(), "proposed.yaml")
	proposal := env.Run(append([]string{"init", "--apply", "-o", file}, flags...)...).WantStatus(0)
	loadProposed(t, env, file)
	return proposal
}

func loadProposed(t *testing.T, env *harness.Env, file string) {
	harness.Start(t, harness.Command{
		Args: []string{"run", "-c", file, "--until-caught-up"}, Environ: []string{"ONCESINK_POSTGRES_URL=" + env.DatabaseURL},
	}).Wait().WantStatus(0)
	env.WantRows("select reason from oncesink.dead_letters")
}

func TestInitProposesWhatLoadsTheSample(t *testing.T) {
	t.Parallel()
	change := func(op string, id int) string {
		return fmt.Sprintf(`{"schema":null,"payload":{"op":%q,"source":{},"before":null,"after":{"id":%d}}}`, op, id)
	}
	for name, c := range map[string]struct {
		records      []string
		columns, key string
		rows         int
	}{
		"types": {[]string{
			`{"eventID":"6ba7b810-9dad-11d1-80b4-00c04fd430c8","ts":1772323200,"due":"25/03/2026","born":"03/01/2026","n":1,"big":1,"zip":"01234","tags":["a"],"by":{"1":2},"mixed":1,"none":null}`,
			`{"event_id":"6ba7b811-9dad-11d1-80b4-00c04fd430c8","ts":"2026-03-01T00:00:00Z","due":"03/01/2026","n":1.5,"big":99999999999999999999,"mixed":"x","nul":"a\u0000"}`,
		}, "event_id uuid, ts timestamp with time zone, due date, born text, n numeric, big numeric, zip text, tags text[], by jsonb, mixed text, none jsonb, nul json", "event_id", 2},
		"odd names": {[]string{
			`{"id":1,"_id":2,"order":3,"x\"); drop table t;--":4,"${HOME}":5,"":6,"xmin":7,"a.b":8,"a":{"b":9},"名前":10,"\u001b[2J":11}`,
		}, "id bigint, id_2 bigint, order bigint, x_drop_table_t bigint, home bigint, field bigint, xmin_2 bigint, a_b bigint, a_b_2 bigint, 名前 bigint, 2_j bigint", "id", 1},
		"differing repeats": {[]string{`{"id":1,"version":1}`, `{"id":1,"version":2}`, `{"id":1,"version":2}`, `{"id":2,"version":1}`}, "id bigint, version bigint", "id, version", 3},
		"spellings":         {[]string{`{"id":1}`, `{"_id":5,"id":2}`}, "id bigint, id_2 bigint", "id", 2},
		"text": {[]string{"GET /", "GET /"},
			"value text, kafka_topic_id uuid, kafka_partition bigint, kafka_offset bigint", coordinateKey, 2},
		"debezium": {[]string{change("c", 1), change("c", 1), change("r", 2)}, "id bigint, _oncesink bytea", "id", 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{Partitions: 2})
			for i, record := range c.records {
				env.ProduceTo(env.Topic, 2*i/len(c.records), record)
			}
			var flags []string
			if c.key != coordinateKey {
				flags = []string{"--key", strings.ReplaceAll(c.key, " ", "")} // the samples are too small to support one
			}
			if out := initAndLoad(t, env, flags...).WantStdout("Key: " + c.key + "\n").Stdout; strings.Contains(out, "\x1b") {
				t.Errorf("an escape reached the terminal: %q", out)
			}
			env.WantRows(initColumnsSQL, c.columns)
			env.WantRows("select count(*) from t", fmt.Sprint(c.rows))
			if name == "odd names" {
				env.WantRows("select t::text from t", "(1,2,3,4,5,6,7,8,9,10,11)")
			}
		})
	}
}

func TestInitReadsTheSchemaOfAnEmptyTopic(t *testing.T) {
	t.Parallel()
	for kind, schema := range map[sr.SchemaType]string{
		sr.TypeAvro: `{"type":"record","name":"R","fields":[{"name":"id","type":"long"},{"name":"at","type":["null",{"type":"long","logicalType":"timestamp-millis"}]},
			{"name":"to","type":{"type":"record","name":"A","fields":[{"name":"city","type":"string"}]}},{"name":"m","type":{"type":"map","values":"int"}}]}`,
		sr.TypeProtobuf: `syntax = "proto3"; import "google/protobuf/timestamp.proto";
			message R { int64 id = 1; google.protobuf.Timestamp at = 2; A to = 3; map<string, int32> m = 4; } message A { string city = 1; }`,
		sr.TypeJSON: `{"type":"object","properties":{"id":{"type":"integer"},"at":{"type":["string","null"],"format":"date-time"},"to":{"$ref":"#/$defs/A"},"m":{"type":"object"}},
			"$defs":{"A":{"type":"object","properties":{"city":{"type":"string"}}}}}`,
	} {
		t.Run(kind.String(), func(t *testing.T) {
			env, registry := harness.New(t, harness.Options{}), srfake.New()
			defer registry.Close()
			registry.SeedSchema(env.Topic+"-value", 1, 1, sr.Schema{Schema: schema, Type: kind})
			env.Set("schema_registry.url", registry.URL())
			env.Run("init").WantStatus(0).WantStdout("Key: "+coordinateKey, "--key id")
			env.Run("init", "--apply", "--key", "id").WantStatus(0).WantStdout("comes from its schema: "+strings.ToLower(kind.String()), "Key: id")
			env.WantRows(initColumnsSQL, "id bigint, at timestamp with time zone, to_city text, m jsonb")
			if kind == sr.TypeAvro {
				env.Exec("drop table t")
				env.Produce("\x00\x00\x00\x00\x01\x0e\x00\x08Oslo\x00")
				initAndLoad(t, env, "--key", "id")
				env.WantRows("select * from t", "7|NULL|Oslo|{}")
			}
		})
	}
}

func TestInitProposesALedgerForAPartitionedTable(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: `create table t(event_id text, at timestamptz, city text) partition by range (at); create table t0 partition of t default`})
	for i, id := range []string{"a", "b", "c", "a"} {
		env.Produce(fmt.Sprintf(`{"eventId":%q,"at":177232320%d000,"to":{"city":"Oslo"}}`, id, i))
	}
	env.Run("init", "--apply").WantStatus(2).WantStderr("--key event_id")
	initAndLoad(t, env, "--key", "event_id").WantStdout("unique_by: ledger", `CREATE INDEX ON public.t ("event_id");`, "Against it: 1 repeat with a different at")
	env.WantRows("select event_id, city from t order by 1", "a|Oslo", "b|Oslo", "c|Oslo")
	env.Run("init", "--key", "event_id").WantStatus(0).WantStdout("needs no change")
}

func TestInitChangesNothingUnlessAsked(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{})
	env.Run("init").WantStatus(1).WantStderr("no records to learn from")
	env.Produce(`{"id":1}`, `{"id":2}`, `{"id":`)
	var report struct {
		SQL, Config string
		DeadLetters int `json:"dead_letters"`
	}
	bare := harness.Start(t, harness.Command{Args: []string{"init", "--brokers", env.Kafka.Brokers[0], "--topic", env.Topic, "--json"}}).Wait().WantStatus(0)
	if err := json.Unmarshal([]byte(bare.Stdout), &report); err != nil || report.DeadLetters != 1 || !strings.Contains(report.Config, "${ONCESINK_POSTGRES_URL}") {
		t.Fatalf("%v: %s", err, bare.Stdout)
	}
	file := filepath.Join(t.TempDir(), "mine.yaml")
	env.Run("init", "-o", file).WantStatus(0)
	before, _ := os.ReadFile(file)
	env.Run("init", "--apply", "--group", "other", "-o", file).WantStatus(2).WantStderr("never overwrites")
	if after, _ := os.ReadFile(file); len(before) == 0 || string(after) != string(before) {
		t.Errorf("the file went from %q to %q", before, after)
	}
	env.WantRows("select to_regclass('t')", "NULL")
}

func TestInitKeepsTheWholeValueOfAVeryWideRecord(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{})
	records := make([]string, 50)
	for id := range records {
		var fields strings.Builder
		for i := range 400 {
			fmt.Fprintf(&fields, `"f%d":"%040d",`, i, id+i)
		}
		records[id] = fmt.Sprintf(`{%s"id":%d}`, &fields, id)
	}
	env.Produce(records...)
	initAndLoad(t, env).WantStdout("too many fields", "Key: id\n")
	env.WantRows("select count(*), count(value->'f399') from t", "50|50")
}

func TestInitKeysCloudEventsByTheirSourceAndID(t *testing.T) {
	t.Parallel()
	for name, table := range map[string]string{"new": "", "existing": "create table t(ce_source text, ce_id text, ce_type text, order_id int)"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: table})
			produce := func(source, id, kind string) {
				env.ProduceRecords(&kgo.Record{Topic: env.Topic, Value: []byte(`{"order_id":7}`), Headers: []kgo.RecordHeader{
					{Key: "ce_source", Value: []byte(source)}, {Key: "ce_id", Value: []byte(id)}, {Key: "ce_type", Value: []byte(kind)},
				}})
			}
			produce("/shop", "1", "placed")
			file := filepath.Join(t.TempDir(), "proposed.yaml")
			env.Run("init", "--apply", "-o", file).WantStatus(0).WantStdout("Key: ce_source, ce_id\n")
			produce("/shop", "1", "placed")
			produce("/shop", "2", "paid")
			produce("/depot", "1", "shipped")
			loadProposed(t, env, file)
			env.WantRows("select ce_type, order_id from t order by 1", "paid|7", "placed|7", "shipped|7")
		})
	}
}

func TestInitsFallbackKeyOutlivesTheTopic(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{Partitions: 1})
	env.Produce(`{"action":"opened","sender":{"id":7}}`)
	file := filepath.Join(t.TempDir(), "proposed.yaml")
	env.Run("init", "--apply", "-o", file).WantStatus(0).WantStdout("Key: " + coordinateKey + "\n")
	loadProposed(t, env, file)

	admin := kadm.NewClient(env.NewClient())
	if _, err := admin.DeleteTopic(t.Context(), env.Topic); err != nil {
		t.Fatal(err)
	}
	if _, err := admin.CreateTopic(t.Context(), 1, 1, nil, env.Topic); err != nil {
		t.Fatal(err)
	}
	record := &kgo.Record{Topic: env.Topic, Value: []byte(`{"action":"closed","sender":{"id":7}}`)}
	if err := env.NewClient().ProduceSync(t.Context(), record).FirstErr(); err != nil {
		t.Fatal(err)
	}
	loadProposed(t, env, file)
	env.WantRows("select action, kafka_offset from t order by 1", "closed|0", "opened|0")
}

func TestAMisspelledVariableStopsACommand(t *testing.T) {
	t.Parallel()
	result := harness.Start(t, harness.Command{Args: []string{"run"}, Environ: []string{"ONCESINK_TIMEZONE=Asia/Tokyo"}}).Wait()
	result.WantStatus(2).WantStderr("ONCESINK_TIMEZONE: unknown variable; did you mean ONCESINK_TIME_ZONE?")
}
