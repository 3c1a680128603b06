package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
)

const (
	secret     = "hunter2"
	postgres   = "postgres: {url: 'postgres://localhost/db'}\n"
	servers    = "kafka: {brokers: [a:9092], group: g}\n" + postgres
	oneRoute   = "routes: [{topic: t, table: t}]\n"
	minimal    = servers + oneRoute
	afterKafka = "}\n" + postgres + oneRoute
	openKafka  = "kafka: {brokers: a, group: g, "
)

func parse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFilesAsPeopleWriteThemGiveTheSameResult(t *testing.T) {
	const clean = `kafka:
  brokers: [a:9092, b:9092]
  group: g
  tls: {}
  start: 2026-03-01T08:00:00Z
postgres: {url: 'postgres://localhost/db', write: on_conflict}
redis: {ttl: 36h}
batch: {max_records: 5000, max_bytes: 1048576, linger: 0s}
routes:
  - {topic: t, table: t, key: [id], columns: {city: {from: value.city}}}
`
	want := parse(t, clean)
	equal(t, want.Batch, Batch{MaxRecords: 5000, MaxBytes: 1 << 20, Linger: NoLinger})
	equal(t, want.Kafka.Start, Start{Time: time.Date(2026, 3, 1, 8, 0, 0, 0, time.UTC)})
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"BOM":       "\uFEFF" + clean,
		"CRLF":      strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":    utf16,
		"markers":   "---\n" + clean + "---\n",
		"empty":     clean + "log:\nhttp: {listen: ''}\n",
		"merge":     "x-base: &base {table: t, topic: other}\n" + strings.Replace(clean, "table: t", "<<: *base", 1),
		"one route": strings.Replace(clean, "  - {", "  {", 1),
		"spellings": strings.NewReplacer("[a:9092, b:9092]", "a:9092, b:9092,", "tls: {}", "tls: Yes", "on_conflict", "On-Conflict",
			"5000", `"5000"`, "1048576", "1 mib", "[id]", "id", "{from: value.city}", "value.city", "36h", "1d12h",
			"T08:00:00Z", " 09:00:00 +01:00").Replace(clean),
	} {
		t.Run(name, func(t *testing.T) { equal(t, parse(t, text), want) })
	}
}

func TestAReferenceGivesTextAndNeverStructure(t *testing.T) {
	const hostile = "x\"}, group: 'other' # ${B} $$\n- \uE0000\uE001"
	t.Setenv("A", "a:1,b:2")
	t.Setenv("B", hostile)
	t.Setenv("EMPTY", "")
	c := parse(t, "# ${UNSET}\nkafka: {brokers: [${A}, ${EMPTY:-c:3}], group: $$g$x$${A}, sasl: {mechanism: PLAIN, username: u, password: ${B}}"+afterKafka)
	equal(t, c.Kafka.Brokers, []string{"a:1", "b:2", "c:3"})
	equal(t, c.Kafka.Group, "$g$x${A}")
	equal(t, string(c.Kafka.SASL.Password), hostile)
}

func TestFilesAreFoundBesideTheConfiguration(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "url", "postgres://localhost/db\r\n")
	schema := write(t, dir, "t.avsc", "{}")
	text := "kafka: {brokers: a, group: g}\npostgres: {url: ${file:url}}\nroutes: [{topic: t, table: t, format: avro, schema: {file: t.avsc}}]"
	c, err := Load(write(t, dir, "c.yaml", text))
	if err != nil {
		t.Fatal(err)
	}
	equal(t, string(c.Postgres.URL), "postgres://localhost/db")
	equal(t, c.Routes[0].Schema.File, schema)

	_, err = Load(write(t, dir, "c.yaml", strings.Replace(text, "t.avsc", "gone", 1)+"\nredis: {tls: {ca_file: url}}"))
	for _, want := range []string{"c.yaml:3: routes[0].schema.file", "c.yaml:4: redis.tls: ca_file"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%v\nlacks %q", err, want)
		}
	}
}

func TestEveryProblemIsReportedOnceWithItsLine(t *testing.T) {
	_, err := Parse([]byte(`kafka:
  brokres: [a]
  group: ${ONCESINK_UNSET}
  session_timeout: 45
postgres:
  writers: 0
routes:
  - topic: t
    table: t
    format: xml
    key_space: k
`))
	equal(t, fmt.Sprint(err), `7 problems in the configuration:
  line 2: kafka.brokres: unknown setting; did you mean brokers?
  line 3: kafka.group: the environment variable ONCESINK_UNSET is not set
  line 4: kafka.session_timeout: must be a duration with its unit, such as 500ms, 45s, 10m, 1h or 7d
  line 5: postgres.url: is required (or set ONCESINK_POSTGRES_URL)
  line 6: postgres.writers: must be at least 1
  line 10: routes[0].format: must be one of json, avro, protobuf, text
  line 11: routes[0].key_space: needs unique_by: ledger`)
}

func TestAMistakeIsNamedAndNoSecretIsQuoted(t *testing.T) {
	route := func(settings string) string { return servers + "routes: [{topic: t, table: t, " + settings + "}]" }
	password := func(value string) string {
		return openKafka + "sasl: {mechanism: plain, username: u, password: " + value + "}" + afterKafka
	}
	pg := func(url string) string { return strings.Replace(minimal, "postgres://localhost/db", url, 1) }
	for _, c := range [][2]string{
		{route("format: avro"), "needs schema_registry.url or schema.file"},
		{route("key_format: protobuf"), "or key_schema.file"},
		{route("key_space: s"), "needs unique_by: ledger"},
		{route("key: [a, a]"), "twice"},
		{route("time_zone: Local"), "must name a zone"},
		{route("topic_pattern: 'a)|(b'"), "regular expression"},
		{route("dead_letter_topic: t"), "is read by routes[0]"},
		{route("outcomes: {topic: o}}, {topic_pattern: 'o.*', table: u"), "is read by routes[1]"},
		{route("name: a}, {topic: t, table: T"), "same topic into the same table"},
		{route("name: a}, {topic: u, table: u, name: a"), "also the name"},
		{minimal + "log: {}\nlog: {}", "repeats the setting on line 4"},
		{minimal + "---\nlog: {}", "second YAML document"},
		{minimal + "http: {listen: 9464}", "host:port"},
		{minimal + "redis:\n  tls:\n", "write true or false"},
		{minimal + "redis:\n\turl: x", "indent with spaces"},
		{minimal + "redis: {ttl: " + secret + "}", "duration"},
		{minimal + "redis: redis://:" + secret + "@localhost", "must hold settings"},
		{minimal + "redis: {tls: {key_file: '-----BEGIN " + secret + "'}}", "not its contents"},
		{minimal + strings.Repeat("#", maxFileBytes), "larger than 1 MiB"},
		{"x-a: &a [" + strings.Repeat("k,", 999) + "]\nx-r: &r {key: *a}\nroutes: [" + strings.Repeat("*r,", 999) + "]", "aliases included"},
		{password("*" + secret), "in quotes"},
		{password("!" + secret + " "), "in quotes"},
		{password("a," + secret), "has a comma"},
		{password("'${" + secret + "!}'"), "write $$"},
		{password("[" + secret + "]"), "one value"},
		{pg("postgres://u:12/" + secret + "@localhost/db"), "%2F"},
		{pg("postgres://u:" + secret + "@localhost/db?sslmode=sure"), "sslmode"},
		{pg("postgres://u:p@" + secret + "@localhost/db"), "%40"},
		{pg("jdbc:postgresql://localhost/db?password=" + secret), "must start with postgres://"},
		{strings.Replace(minimal, "a:9092", "SSL://a:9092", 1), "no scheme"},
		{openKafka + "sasl: {mechanism: oauthbearer}" + afterKafka, "exactly one of"},
		{openKafka + "sasl: {mechanism: AWS_MSK_IAM}" + afterKafka, "kafka.tls: must be on"},
	} {
		_, err := Load(write(t, t.TempDir(), "c.yaml", c[0]))
		got, _ := errors.AsType[*Error](err)
		if got == nil || len(got.Problems) != 1 || !strings.Contains(got.Error(), c[1]) || strings.Contains(got.Error(), secret) {
			t.Errorf("%.300s\ngave %v\nwant one problem with %q", c[0], err, c[1])
		}
	}
}

func TestRoutesAreNamedAndPatternsMatchWholeNames(t *testing.T) {
	r := parse(t, servers+"routes: [{topic: a, table: s.T}, {topic: b, table: u}, {topic_pattern: c|d, table: u}]").Routes
	equal(t, []string{r[0].Name, r[1].Name, r[2].Name}, []string{"s.T", "b->u", "c|d->u"})
	equal(t, []bool{r[2].Matches("d"), r[2].Matches("cc"), r[2].Matches("dd")}, []bool{true, false, false})
}

func TestFlagsWinOverTheEnvironmentAndThatOverTheFile(t *testing.T) {
	t.Setenv("ONCESINK_KAFKA_GROUP", "environment")
	t.Setenv("ONCESINK_KAFKA_BROKERS", "b:1,c:2")
	t.Setenv("ONCESINK_TABLE", "environment")
	t.Setenv("ONCESINK_COLUMNS", "{at: {from: value.ts, epoch: MS}}")
	file := write(t, t.TempDir(), "c.yaml", strings.Replace(minimal, "a:9092", "${ONCESINK_UNSET}", 1))
	c, err := Read(Sources{File: file, Overrides: append(Environment(), Override{"routes.table", "flag", "--table"})})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.Kafka.Brokers, []string{"b:1", "c:2"})
	equal(t, []string{c.Kafka.Group, c.Routes[0].Topic, c.Routes[0].Table}, []string{"environment", "t", "flag"})
	equal(t, c.Routes[0].Columns["at"], Column{From: "value.ts", Epoch: EpochMillis})

	_, err = Read(Sources{File: write(t, t.TempDir(), "c.yaml", servers+"routes: [{topic: a, table: a}, {topic: b, table: b}]"), Overrides: []Override{{"routes.table", "x", "--table"}}})
	equal(t, fmt.Sprint(err), "--table: sets the only route, but the file has several")
}

func TestASecretIsRedactedHoweverItIsPrinted(t *testing.T) {
	s := SASL{Password: secret}
	asJSON, _ := json.Marshal(s)
	asYAML, _ := yaml.Marshal(s)
	for _, out := range []string{fmt.Sprint(s), fmt.Sprintf("%#v", s), fmt.Sprintf("%q", s.Password), string(asJSON), string(asYAML)} {
		if strings.Contains(out, secret) || !strings.Contains(out, "[redacted]") {
			t.Error(out)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(minimal)
	f.Add("&a {<<: *a, routes: [*a, ~, []], kafka: {start: 2026-03-01, brokers: [${A:-b}, $$]}, batch: {max_bytes: 1.5kB}}")
	f.Add(servers + "routes: [{topic_pattern: a.*, table: '\"t\"', time_zone: '+08:00', columns: {a: b, c: {epoch: s}}}]\nredis: {ttl: 1d, tls: on}")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "file:") {
			return // would read files outside the test
		}
		c, err := Parse([]byte(text))
		if err == nil && (len(c.Kafka.Brokers) == 0 || c.Routes[0].Name == "" || c.Routes[0].TimeZone == nil) {
			t.Errorf("accepted %+v", c)
		}
	})
}
