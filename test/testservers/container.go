package testservers

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
)

const (
	postgresImage = "postgres:18"
	redisImage    = "redis:8"
	kafkaImage    = "apache/kafka:" + KafkaVersion
)

// dockerAnswers reports whether servers run in containers. They publish their
// ports on the engine's loopback, so an engine elsewhere is of no use.
var dockerAnswers = sync.OnceValue(func() bool {
	if os.Getenv("ONCESINK_TEST_SERVERS") == "local" || !dockerConfigured() {
		return false
	}
	provider, err := testcontainers.NewDockerProvider()
	if err != nil {
		return false
	}
	defer provider.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if provider.Health(ctx) != nil {
		return false
	}
	host, err := provider.DaemonHost(ctx)
	return err == nil && (host == "localhost" || host == loopback)
})

// dockerConfigured reports, without connecting, whether there is an engine to ask.
func dockerConfigured() bool {
	sockets := []string{
		"/var/run/docker.sock",
		filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "docker.sock"),
		filepath.Join(os.Getenv("HOME"), ".docker/run/docker.sock"),
		filepath.Join(os.Getenv("HOME"), ".docker/desktop/docker.sock"),
	}
	return os.Getenv("DOCKER_HOST") != "" || slices.ContainsFunc(sockets, func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	})
}

// startContainer runs an image whose server listens on port, publishes that as
// the same port on loopback, and waits until it is ready. Testcontainers' reaper
// removes the container if this process is killed.
func startContainer(ctx context.Context, image string, port int, ready func(context.Context) error,
	options ...testcontainers.ContainerCustomizer,
) (_ func() error, err error) {
	exposed := fmt.Sprintf("%d/tcp", port)
	running, err := testcontainers.Run(ctx, image, append(options,
		testcontainers.WithExposedPorts(exposed),
		testcontainers.WithHostConfigModifier(func(host *container.HostConfig) {
			host.ShmSize = 256 << 20
			host.PortBindings = network.PortMap{
				network.MustParsePort(exposed): {{HostIP: netip.MustParseAddr(loopback), HostPort: strconv.Itoa(port)}},
			}
		}))...)
	stop := func() error { return testcontainers.TerminateContainer(running, testcontainers.StopTimeout(0)) }
	defer closeOnError(&err, stop)
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, startTimeout)
		defer cancel()
		err = Poll(ctx, ready)
	}
	if err != nil {
		return nil, fmt.Errorf("start %s (ONCESINK_TEST_SERVERS=local runs without Docker): %w", image, err)
	}
	return stop, nil
}

func startPostgresContainer(ctx context.Context, options PostgresOptions) (*Postgres, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	s := &Postgres{Addr: Addr(port)}
	s.URL = s.DatabaseURL("postgres")
	s.stop, err = startContainer(ctx, postgresImage, port, s.ping,
		testcontainers.WithCmd(append([]string{"postgres"}, options.args()...)...),
		testcontainers.WithEnv(map[string]string{
			"PGPORT":                    strconv.Itoa(port),
			"POSTGRES_HOST_AUTH_METHOD": "trust",
			"POSTGRES_INITDB_ARGS":      "--encoding=UTF8 --locale=C --no-sync",
		}))
	return s, err
}

func startRedisContainer(ctx context.Context, options RedisOptions) (*Redis, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	stop, err := startContainer(ctx, redisImage, port, func(ctx context.Context) error { return pingRedis(ctx, Addr(port)) },
		testcontainers.WithCmd(append([]string{"redis-server", "--save", "", "--port", strconv.Itoa(port)}, options.Args...)...))
	if err != nil {
		return nil, err
	}
	s := &Redis{stop: stop}
	s.reach(port, "")
	return s, nil
}

func startKafkaContainer(ctx context.Context, options KafkaOptions) (_ *Kafka, err error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	properties := map[string]string{
		"node.id":                        "0",
		"controller.quorum.voters":       "0@localhost:9093",
		"listeners":                      fmt.Sprintf("PLAINTEXT://:%d,CONTROLLER://:9093", port),
		"advertised.listeners":           "PLAINTEXT://" + Addr(port),
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
	}
	maps.Copy(properties, apacheProperties(options))
	env := map[string]string{"CLUSTER_ID": kafkaClusterID, "KAFKA_HEAP_OPTS": "-Xmx512m"}
	spell := strings.NewReplacer(".", "_", "_", "__", "-", "___") // as the image reads them
	for name, value := range properties {
		env["KAFKA_"+strings.ToUpper(spell.Replace(name))] = value
	}
	k := &Kafka{Brokers: []string{Addr(port)}}
	k.stop, err = startContainer(ctx, kafkaImage, port, func(ctx context.Context) error { return brokerReady(ctx, Addr(port)) },
		testcontainers.WithEnv(env))
	if err != nil {
		return nil, err
	}
	defer closeOnError(&err, k.stop)
	return k, k.awaitCoordinators(ctx)
}
