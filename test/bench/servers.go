package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"oncesink/test/testservers"
	"oncesink/test/workload"
)

// postgresSettings keep commits durable, and keep checkpoints and vacuums from falling into some runs and not others.
var postgresSettings = map[string]string{
	"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on",
	"shared_buffers": "1GB", "min_wal_size": "4GB", "max_wal_size": "32GB", "checkpoint_timeout": "1h", "autovacuum": "off",
}

// fullJVM leaves Java its optimising compiler, and the collector that has the best throughput.
var fullJVM = []string{"-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"}

// bench holds the servers, and what has been made on them for reuse.
type bench struct {
	options
	dir      string
	postgres *testservers.Postgres
	conn     *pgx.Conn
	redis    *testservers.Redis
	registry *srfake.Registry
	direct   *access
	proxied  *access // nil until a load needs it

	topics     map[topicsKey][]string
	references map[workload.Stream]*reference
	names      int
	conditions []string
	closers    testservers.Closers
}

// access is a way for a sink to reach the servers.
type access struct {
	kafka                 *testservers.Kafka
	postgresURL, redisURL string
	proxies               []*testservers.Proxy
}

// own starts a server that closes with the bench.
func own[O any, S io.Closer](ctx context.Context, b *bench, start func(context.Context, O) (S, error), options O) (S, error) {
	server, err := start(ctx, options)
	if err == nil {
		b.closers.Add(server.Close)
	}
	return server, err
}

func startBench(ctx context.Context, o options) (*bench, error) {
	b := &bench{options: o, topics: map[topicsKey][]string{}, references: map[workload.Stream]*reference{}}
	if err := b.start(ctx); err != nil {
		return nil, errors.Join(err, b.closers.Close())
	}
	return b, nil
}

func (b *bench) start(ctx context.Context) (err error) {
	if b.dir, err = os.MkdirTemp("", "oncesink-bench-"); err != nil {
		return err
	}
	b.registry = workload.Orders.NewRegistry()
	b.closers.Add(func() error { b.registry.Close(); return os.RemoveAll(b.dir) })
	if b.binary == "" {
		log.Print("building oncesink")
		build, err := testservers.BuildBinary(ctx)
		if err != nil {
			return err
		}
		b.binary = build.Path
		b.closers.Add(build.Close)
	}

	log.Print("starting the servers")
	settings, kafka := maps.Clone(postgresSettings), testservers.KafkaOptions{Apache: b.apache, JVM: fullJVM}
	if b.peers {
		settings["track_commit_timestamp"] = "on"
		// All the tasks of a peer join the group's first generation.
		kafka.Properties = map[string]string{"group.initial.rebalance.delay.ms": "1000"}
	}
	if b.postgres, err = own(ctx, b, testservers.StartPostgres, testservers.PostgresOptions{Local: true, Durable: true, Settings: settings}); err != nil {
		return err
	}
	if b.redis, err = own(ctx, b, testservers.StartRedis, testservers.RedisOptions{Local: true, Args: []string{"--latency-monitor-threshold", "1"}}); err != nil {
		return err
	}
	b.direct = &access{postgresURL: b.postgres.URL, redisURL: b.redis.URL}
	if b.direct.kafka, err = own(ctx, b, testservers.StartKafka, kafka); err != nil {
		return err
	}
	if b.conn, err = pgx.Connect(ctx, b.postgres.URL); err != nil {
		return err
	}
	b.closers.Add(func() error { return b.conn.Close(context.Background()) })
	b.describe(ctx, settings)
	return nil
}

func (b *bench) describe(ctx context.Context, settings map[string]string) {
	machine := fmt.Sprintf("%d cores", runtime.NumCPU())
	if cpus, _ := cpu.InfoWithContext(ctx); len(cpus) > 0 {
		machine += " of " + cpus[0].ModelName
	}
	var stated []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		stated = append(stated, name+"="+settings[name])
	}
	broker := "kfake, whose CPU includes the benchmark's own"
	if b.apache {
		broker = "Apache Kafka " + testservers.KafkaVersion
	}
	postgres, _, _ := strings.Cut(b.conn.PgConn().ParameterStatus("server_version"), " ")
	b.conditions = []string{
		fmt.Sprintf("Medians of %d interleaved runs, each on a fresh table and an empty Redis, after a CHECKPOINT, and checked by count and checksum. The spread is the range of the rates over their median. CPU is in µs a record.", b.runs),
		"The limit is a binary COPY of the distinct rows, encoded beforehand, over two connections. Its rate counts the records that they stand for.",
		"A duplicate equals its original. Half follow it closely, as a producer's retries do, and half come at any later time.",
		machine + ", shared by the sink and all the servers.",
		fmt.Sprintf("Postgres %s with %s.", postgres, strings.Join(stated, ", ")),
		fmt.Sprintf("Redis %s. The broker is %s; producers send lz4 batches of 64 KiB.", b.redis.Client.InfoMap(ctx, "server").Item("Server", "redis_version"), broker),
		"oncesink runs with " + cmp.Or(strings.Join(b.overrides, ", "), "default settings") + ".",
	}
}

// accessFor returns the load's way to the servers. A broker tells clients where
// to find it, so proxied loads have a kfake of their own that names its proxy.
func (b *bench) accessFor(ctx context.Context, l *load) (*access, error) {
	if !l.proxied {
		return b.direct, nil
	}
	if b.proxied != nil {
		return b.proxied, nil
	}
	port, err := testservers.FreePort()
	if err != nil {
		return nil, err
	}
	a := &access{}
	for _, addr := range []string{b.postgres.Addr, b.redis.Addr, testservers.Addr(port)} {
		proxy, err := own(ctx, b, testservers.StartProxy, addr)
		if err != nil {
			return nil, err
		}
		a.proxies = append(a.proxies, proxy)
	}
	a.postgresURL, a.redisURL = a.proxies[0].URL(b.postgres.URL), a.proxies[1].URL(b.redis.URL)
	listen := kfake.ListenFn(func(network, _ string) (net.Listener, error) {
		public, resolveErr := net.ResolveTCPAddr(network, a.proxies[2].Addr)
		listener, listenErr := net.Listen(network, testservers.Addr(port))
		return advertised{listener, public}, errors.Join(resolveErr, listenErr)
	})
	if a.kafka, err = own(ctx, b, testservers.StartKafka, testservers.KafkaOptions{Fake: []kfake.Opt{listen}}); err != nil {
		return nil, err
	}
	b.proxied = a
	return a, nil
}

// advertised is a listener that gives another address as its own.
type advertised struct {
	net.Listener
	public net.Addr
}

func (a advertised) Addr() net.Addr { return a.public }

// newName returns a name that no topic, group or file has had.
func (b *bench) newName(stem string) string {
	b.names++
	return stem + "-" + strconv.Itoa(b.names)
}
