package testservers

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// shared is something that one test process starts once, on first use.
type shared[T io.Closer] struct {
	start   func(context.Context) (T, error)
	once    sync.Once
	value   T
	err     error
	started bool
}

func (s *shared[T]) get(t testing.TB) T {
	t.Helper()
	s.once.Do(func() {
		s.value, s.err = s.start(context.Background())
		s.started = s.err == nil
	})
	if s.err != nil {
		t.Fatal(s.err)
	}
	return s.value
}

func (s *shared[T]) Close() error {
	if !s.started {
		return nil
	}
	return s.value.Close()
}

var (
	sharedPostgres = shared[*Postgres]{start: func(ctx context.Context) (*Postgres, error) {
		return StartPostgres(ctx, PostgresOptions{})
	}}
	sharedRedis = shared[*Redis]{start: func(ctx context.Context) (*Redis, error) {
		return StartRedis(ctx, RedisOptions{})
	}}
	sharedKafka = shared[*Kafka]{start: func(ctx context.Context) (*Kafka, error) {
		return StartKafka(ctx, KafkaOptions{Apache: os.Getenv("ONCESINK_TEST_KAFKA") == "apache"})
	}}
	sharedBuild = shared[*Build]{start: func(ctx context.Context) (*Build, error) {
		return BuildBinary(ctx)
	}}
)

// Main runs a package's tests, stops the shared servers that they used, and exits:
//
//	func TestMain(m *testing.M) { testservers.Main(m) }
func Main(m *testing.M) {
	code := m.Run()
	for _, s := range []io.Closer{&sharedBuild, &sharedKafka, &sharedRedis, &sharedPostgres} {
		if err := s.Close(); err != nil {
			announce("%v", err)
			code = 1
		}
	}
	os.Exit(code)
}

// Database returns the URL of an empty database on the shared Postgres.
func Database(t testing.TB) string {
	t.Helper()
	server, name := sharedPostgres.get(t), Name(t)
	url, err := server.CreateDatabase(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	return url
}

// RedisURL returns the URL of the shared Redis. Other tests use it at the same
// time: one that flushes or breaks its server takes NewRedis instead.
func RedisURL(t testing.TB) string {
	t.Helper()
	return sharedRedis.get(t).URL
}

// SharedKafka returns the shared cluster: kfake, or Apache Kafka when
// ONCESINK_TEST_KAFKA is "apache".
func SharedKafka(t testing.TB) *Kafka {
	t.Helper()
	return sharedKafka.get(t)
}

// Brokers returns the addresses of the shared cluster.
func Brokers(t testing.TB) []string {
	t.Helper()
	return SharedKafka(t).Brokers
}

// Topic makes a topic on the shared cluster and returns its name.
func Topic(t testing.TB, partitions int) string {
	t.Helper()
	name := Name(t)
	if err := SharedKafka(t).CreateTopic(t.Context(), name, partitions, nil); err != nil {
		t.Fatal(err)
	}
	return name
}

// Binary returns the path of oncesink, built once per test process.
func Binary(t testing.TB) string {
	t.Helper()
	return sharedBuild.get(t).Path
}

// NewPostgres starts a local server for this test alone.
func NewPostgres(t testing.TB, options PostgresOptions) *Postgres {
	t.Helper()
	options.Local = true
	return Own(t, StartPostgres, options)
}

// NewRedis starts a local server for this test alone.
func NewRedis(t testing.TB, options RedisOptions) *Redis {
	t.Helper()
	options.Local = true
	return Own(t, StartRedis, options)
}

// NewKafka starts a local cluster for this test alone.
func NewKafka(t testing.TB, options KafkaOptions) *Kafka {
	t.Helper()
	options.Local = true
	return Own(t, StartKafka, options)
}

// NewProxy starts a proxy to a host and port, for this test alone.
func NewProxy(t testing.TB, upstream string) *Proxy {
	t.Helper()
	return Own(t, StartProxy, upstream)
}

// Own calls one of the Start functions, and closes the server when the test ends.
func Own[O any, S io.Closer](t testing.TB, start func(context.Context, O) (S, error), options O) S {
	t.Helper()
	server, err := start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
	})
	return server
}

var (
	names   atomic.Int64
	notWord = regexp.MustCompile(`[^a-z0-9]+`)
)

// Name returns a new name, after the test's, that suits a database, a role, a
// topic or a group.
func Name(t testing.TB) string {
	name := notWord.ReplaceAllString(strings.ToLower(t.Name()), "_")
	return fmt.Sprintf("%.40s_%d", name, names.Add(1))
}

// patience is long because it only matters to a test that is about to fail.
const patience = 90 * time.Second

// Eventually waits until cond is true, and fails the test if that takes too
// long. what completes the sentence "timed out waiting for ...".
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := Poll(ctx, func(context.Context) error {
		if cond() {
			return nil
		}
		return fmt.Errorf("timed out after %s waiting for %s", patience, what)
	})
	if err != nil {
		t.Fatal(err)
	}
}
