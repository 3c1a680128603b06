// Package harness runs the oncesink binary in tests:
//
//	env := harness.New(t, harness.Options{SQL: "create table t(id text primary key, v int)"})
//	env.Produce(`{"id":"a","v":1}`, `{"id":"a","v":2}`)
//	env.Load()
//	env.WantRows("select * from t", "a|1")
//
// ONCESINK_TEST_KAFKA=apache chooses Apache Kafka, and ONCESINK_TEST_PROTOCOL
// the group protocol. The package under test must call testservers.Main.
package harness

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.yaml.in/yaml/v3"

	"oncesink/test/testservers"
)

// Options shapes an Env. The zero value is one partition, an empty database
// and one route to the table t, all on the shared servers.
type Options struct {
	// SQL prepares the database.
	SQL string
	// Partitions is the size of the topic; 0 means 1.
	Partitions int
	// Table is the first route's table; "" means t.
	Table string
	// Route holds further lines of the first route, such as "key: [id]".
	Route []string
	// Kafka replaces the shared cluster.
	Kafka *testservers.Kafka
	// DatabaseURL replaces the fresh database on the shared Postgres.
	DatabaseURL string
}

// Env is a database, a topic, a group and a configuration for one test.
// Its methods fail the test on any error, so call them from its goroutine.
type Env struct {
	// DatabaseURL and DB reach the database directly, whatever postgres.url is set to.
	DatabaseURL string
	DB          *pgxpool.Pool
	Kafka       *testservers.Kafka
	// Client produces to the partition that each record names.
	Client       *kgo.Client
	Admin        *kadm.Client
	Topic, Group string
	// Routes holds each route's YAML lines. Changes apply to processes started later.
	Routes [][]string
	// Environ holds further NAME=value pairs for processes.
	Environ []string

	t        testing.TB
	settings map[string]any
}

// New prepares the servers. Everything is closed when the test ends.
func New(t testing.TB, options Options) *Env {
	t.Helper()
	e := &Env{t: t, DatabaseURL: options.DatabaseURL, Kafka: options.Kafka, Group: testservers.Name(t), settings: map[string]any{}}
	if e.DatabaseURL == "" {
		e.DatabaseURL = testservers.Database(t)
	}
	if e.Kafka == nil {
		e.Kafka = testservers.SharedKafka(t)
	}
	var err error
	e.DB, err = pgxpool.New(t.Context(), e.DatabaseURL)
	e.must(err)
	t.Cleanup(e.DB.Close)
	e.Client = e.NewClient()
	e.Admin = kadm.NewClient(e.Client)
	e.Topic = e.NewTopic(max(1, options.Partitions))
	if options.SQL != "" {
		e.Exec(options.SQL)
	}
	e.AddRoute(e.Topic, cmp.Or(options.Table, "t"), options.Route...)

	e.Set("kafka.brokers", e.Kafka.Brokers)
	e.Set("kafka.group", e.Group)
	e.Set("kafka.protocol", cmp.Or(os.Getenv("ONCESINK_TEST_PROTOCOL"), "classic"))
	e.Set("kafka.session_timeout", "6s")
	e.Set("postgres.url", e.DatabaseURL)
	e.Set("redis.url", testservers.RedisURL(t))
	e.Set("redis.prefix", e.Group)
	return e
}

// For returns a view of the same Env that reports to a subtest.
func (e *Env) For(t testing.TB) *Env {
	view := *e
	view.t = t
	return &view
}

// Set changes a setting, such as "batch.max_records", for processes started
// later. nil removes it: Set("redis", nil) runs without Redis.
func (e *Env) Set(setting string, value any) {
	section, path := e.settings, strings.Split(setting, ".")
	for _, name := range path[:len(path)-1] {
		if section[name] == nil {
			section[name] = map[string]any{}
		}
		section = section[name].(map[string]any)
	}
	if last := path[len(path)-1]; value == nil {
		delete(section, last)
	} else {
		section[last] = value
	}
}

// AddRoute adds a route from a topic to a table, with further YAML lines.
func (e *Env) AddRoute(topic, table string, lines ...string) {
	e.Routes = append(e.Routes, append([]string{"topic: " + topic, fmt.Sprintf("table: %q", table)}, lines...))
}

// ConfigFile writes the configuration as it now stands, and returns its path.
func (e *Env) ConfigFile() string {
	e.t.Helper()
	text, err := yaml.Marshal(e.settings)
	e.must(err)
	text = append(text, "routes:\n"...)
	for _, route := range e.Routes {
		text = fmt.Appendf(text, "  - %s\n", strings.ReplaceAll(strings.Join(route, "\n"), "\n", "\n    "))
	}
	path := filepath.Join(e.t.TempDir(), "oncesink.yaml")
	e.must(os.WriteFile(path, text, 0o600))
	return path
}

// Start starts a member: "oncesink run" with the configuration and any further arguments.
func (e *Env) Start(args ...string) *Process {
	e.t.Helper()
	return e.Command(append([]string{"run"}, args...)...)
}

// Command starts any command with the configuration.
func (e *Env) Command(args ...string) *Process {
	e.t.Helper()
	return Start(e.t, Command{Args: append([]string{"-c", e.ConfigFile()}, args...), Environ: e.Environ})
}

// Run runs any command, with the configuration, to its end.
func (e *Env) Run(args ...string) Result {
	e.t.Helper()
	return e.Command(args...).Wait()
}

// Load runs "oncesink run --until-caught-up", which must exit 0.
func (e *Env) Load(args ...string) Result {
	e.t.Helper()
	return e.Start(append([]string{"--until-caught-up"}, args...)...).Wait().WantStatus(0)
}

func (e *Env) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}
