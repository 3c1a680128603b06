package testservers

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestMain(m *testing.M) { Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	return conn
}

func query(t *testing.T, url, sql string) (value string) {
	t.Helper()
	must(t, connect(t, url).QueryRow(t.Context(), sql).Scan(&value))
	return value
}

func redisClient(t *testing.T, url string) *redis.Client {
	t.Helper()
	options, err := redis.ParseURL(url)
	must(t, err)
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestEachDatabaseIsEmptyAndUTF8(t *testing.T) {
	for range 2 {
		url := Database(t)
		_, err := connect(t, url).Exec(t.Context(), "CREATE TABLE t ()")
		must(t, err)
		if got := query(t, url, "SHOW server_encoding"); got != "UTF8" {
			t.Errorf("encoding is %s", got)
		}
	}
}

func TestSharedRedisAnswers(t *testing.T) {
	must(t, redisClient(t, RedisURL(t)).Ping(t.Context()).Err())
}

func TestTopicHasThePartitionsAskedFor(t *testing.T) {
	client, err := kgo.NewClient(kgo.SeedBrokers(Brokers(t)...), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	must(t, err)
	defer client.Close()
	must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: Topic(t, 3), Partition: 2}).FirstErr())
}
