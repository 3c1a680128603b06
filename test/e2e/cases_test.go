package e2e

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.yaml.in/yaml/v3"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// recordCase is explained at the top of testdata/records.yaml.
type recordCase struct {
	Name, Setup, Table, Columns, Want string
	Route, Blames                     []string
	Records                           []*caseRecord
	Dead                              []int

	// schema keeps the case's table and types apart from the others', and names its route.
	schema, topic string
	// sent holds the records, with the offsets that they were given.
	sent []*kgo.Record
}

// caseRecord is written as its value alone, or as a map. A nil one is a tombstone.
type caseRecord struct {
	Value, Key *string
	KeyHex     string `yaml:"key_hex"`
	Headers    yaml.Node
	Partition  int32
	// At is in seconds after caseEpoch.
	At *int64
}

var caseEpoch = time.Now().Add(-time.Hour).Truncate(time.Second)

func (r *caseRecord) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		return node.Decode(&r.Value)
	}
	type fields caseRecord
	return node.Decode((*fields)(r))
}

func (r *caseRecord) build(t *testing.T, topic string, position int) *kgo.Record {
	record := &kgo.Record{Topic: topic, Key: fmt.Append(nil, "k", position)}
	if r == nil {
		return record
	}
	record.Partition = r.Partition
	if r.Value != nil {
		record.Value = []byte(*r.Value)
	}
	if r.Key != nil {
		record.Key = []byte(*r.Key)
	}
	if r.KeyHex != "" {
		var err error
		record.Key, err = hex.DecodeString(r.KeyHex)
		mustPass(t, err)
	}
	for pair := range slices.Chunk(r.Headers.Content, 2) {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: pair[0].Value, Value: []byte(pair[1].Value)})
	}
	if r.At != nil {
		record.Timestamp = caseEpoch.Add(time.Duration(*r.At) * time.Second)
	}
	return record
}

// oddSettings are a server's habits of reading and writing text, on which no value may depend.
const oddSettings = "-c DateStyle=SQL,DMY -c TimeZone=Asia/Kolkata -c IntervalStyle=sql_standard -c extra_float_digits=0 -c bytea_output=escape -c array_nulls=off"

var docExample = regexp.MustCompile("(?s)```yaml\n(# example.*?)```")

func readCases(t *testing.T) (cases []recordCase) {
	parse := func(text []byte, into any) {
		decoder := yaml.NewDecoder(bytes.NewReader(text))
		decoder.KnownFields(true)
		mustPass(t, decoder.Decode(into))
	}
	files, err := filepath.Glob("testdata/records*.yaml")
	mustPass(t, err)
	for _, file := range files {
		var more []recordCase
		parse(fileBytes(t, file), &more)
		cases = append(cases, more...)
	}
	examples := docExample.FindAllSubmatch(fileBytes(t, "../../docs/mapping.md"), -1)
	if len(examples) == 0 {
		t.Fatal("docs/mapping.md has no examples")
	}
	for i, example := range examples {
		var c recordCase
		parse(example[1], &c)
		c.Name = fmt.Sprintf("docs example %d %s", i+1, c.Name)
		cases = append(cases, c)
	}
	return cases
}

func TestEveryCaseHoldsWithRedisUpOrDownAtAnyBatchSizeAndTwice(t *testing.T) {
	t.Parallel()
	cases := readCases(t)
	source := harness.New(t, harness.Options{})
	for i := range cases {
		c := &cases[i]
		c.schema, c.topic, c.Table = fmt.Sprint("case", i), source.NewTopic(c.partitions()), cmp.Or(c.Table, "t")
		for position, record := range c.Records {
			c.sent = append(c.sent, record.build(t, c.topic, position))
		}
		source.ProduceRecords(c.sent...)
	}
	down := proxyTo(t, testservers.RedisURL(t))
	down.Refuse()

	for _, redis := range []string{"up", "down"} {
		for _, batch := range []string{"1", "default"} {
			t.Run("redis "+redis+" batch "+batch, func(t *testing.T) {
				env := harness.New(t, harness.Options{SQL: "create extension citext; create extension hstore; create extension ltree"})
				if redis == "down" {
					env.Set("redis.url", "redis://"+down.Addr)
				}
				if batch == "1" {
					env.Set("batch.max_records", 1)
				} else {
					env.Environ = []string{"PGOPTIONS=" + oddSettings}
				}
				env.Routes = nil
				for _, c := range cases {
					c.prepare(env)
				}
				for _, run := range []string{"first", "second", "replay"} {
					if run == "replay" {
						env.Run("replay", "--from", "earliest").WantStatus(0)
					} else {
						env.Set("kafka.group", env.Group+run)
						env.Load()
					}
					letters := env.DeadLetters()
					for _, c := range cases {
						t.Run(run+" run/"+c.Name, func(t *testing.T) { c.check(t, env.For(t), letters) })
					}
				}
			})
		}
	}
}

func (c recordCase) partitions() int {
	count := 1
	for _, record := range c.Records {
		if record != nil {
			count = max(count, int(record.Partition)+1)
		}
	}
	return count
}

// prepare makes the case's table, a table of the same types with the wanted rows, and the route.
func (c recordCase) prepare(env *harness.Env) {
	sql := fmt.Sprintf("create schema %s; set local search_path = %[1]s, public; set local timezone = 'UTC'; %s;\ncreate table want as select %s from %s limit 0;",
		c.schema, c.Setup, cmp.Or(c.Columns, "*"), c.Table)
	sql += "alter table want drop column if exists _oncesink;"
	if c.Want != "" {
		sql += "insert into want values " + c.Want
	}
	env.Exec(sql)
	env.AddRoute(c.topic, c.schema+"."+c.Table, append([]string{"name: " + c.schema}, c.Route...)...)
}

func (c recordCase) check(t *testing.T, env *harness.Env, letters []harness.DeadLetter) {
	columns := c.Columns
	if columns == "" {
		columns = env.Rows("select string_agg(quote_ident(attname), ', ' order by attnum) from pg_attribute "+
			"where attrelid = $1::regclass and attnum > 0 and not attisdropped", c.schema+".want")[0]
	}
	got := env.Rows(fmt.Sprintf("select %s from %s.%s", columns, c.schema, c.Table))
	want := env.Rows("table " + c.schema + ".want")
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("rows\n got %.200q\nwant %.200q", got, want)
	}
	var dead []int
	var blames, reasons []string
	for position, sent := range c.sent {
		for _, letter := range letters {
			if letter.Route != c.schema || letter.Partition != int(sent.Partition) || letter.Offset != sent.Offset {
				continue
			}
			dead, blames, reasons = append(dead, position), append(blames, letter.Column), append(reasons, letter.Reason)
			if !bytes.Equal(letter.Value, sent.Value) || !bytes.Equal(letter.Key, sent.Key) {
				t.Errorf("dead letter %d does not hold the record's bytes", position)
			}
		}
	}
	if !slices.Equal(dead, c.Dead) || c.Blames != nil && !slices.Equal(blames, c.Blames) {
		t.Errorf("dead letters %v blaming %q, want %v blaming %q; reasons: %q", dead, blames, c.Dead, c.Blames, reasons)
	}
}

// The suite is nst/JSONTestSuite's valid documents, kept beside the checkout.
func TestJSONDocumentsAreStoredAsPostgresCastsThem(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("../../../shared/outside/json-test-suite/*.json")
	mustPass(t, err)
	if len(files) == 0 {
		t.Skip("the JSON test suite is not beside the checkout")
	}
	env := harness.New(t, harness.Options{SQL: "create table t(id int primary key, v jsonb)"})
	for i, file := range files {
		env.Produce(fmt.Sprintf(`{"id":%d,"v":%s}`, i, fileBytes(t, file)))
	}
	env.Load()
	letters := env.DeadLetters()
	for i, file := range files {
		// A field that is null is NULL, as in any other column.
		var want *string
		castErr := env.DB.QueryRow(t.Context(), "select nullif($1::text::jsonb, 'null')::text", string(fileBytes(t, file))).Scan(&want)
		got := env.Rows("select v from t where id = $1", i)
		dead := slices.ContainsFunc(letters, func(l harness.DeadLetter) bool { return l.Offset == int64(i) })
		switch {
		case castErr != nil && (!dead || len(got) > 0):
			t.Errorf("%s: Postgres refuses it (%v), but it was stored as %q", filepath.Base(file), castErr, got)
		case castErr == nil && (dead || !slices.Equal(got, []string{*cmp.Or(want, new("NULL"))})):
			t.Errorf("%s: got %q, dead letter: %t", filepath.Base(file), got, dead)
		}
	}
}
