package testservers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// KafkaVersion is the release of Apache Kafka that the tests run.
const KafkaVersion = "4.4.0"

// Some of Kafka's own tools, for Kafka.Tool.
const (
	ConsoleProducer = "org.apache.kafka.tools.ConsoleProducer"
	ConsumerGroups  = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
)

const kafkaClusterID = "b25jZXNpbmstdGVzdC1pZA"

// KafkaLogging is the artifact without which Kafka's classes log nothing.
const KafkaLogging = "org.apache.logging.log4j:log4j-slf4j-impl:2.25.5"

var kafkaArtifacts = []string{
	"org.apache.kafka:kafka_2.13:" + KafkaVersion, "org.apache.kafka:kafka-tools:" + KafkaVersion, KafkaLogging,
}

// quickJVM trades peak speed for a quick start and a small heap.
var quickJVM = []string{"-Xms64m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"}

// apacheProperties returns the settings that do not depend on where a node runs.
func apacheProperties(options KafkaOptions) map[string]string {
	replicas := min(3, options.Nodes)
	quorum := strconv.Itoa(replicas/2 + 1)
	properties := map[string]string{
		"process.roles":              "broker,controller",
		"controller.listener.names":  "CONTROLLER",
		"inter.broker.listener.name": "PLAINTEXT",
		"auto.create.topics.enable":  "false",

		"default.replication.factor":               strconv.Itoa(replicas),
		"offsets.topic.replication.factor":         strconv.Itoa(replicas),
		"transaction.state.log.replication.factor": strconv.Itoa(replicas),
		"min.insync.replicas":                      quorum,
		"transaction.state.log.min.isr":            quorum,
		"offsets.topic.num.partitions":             "3",
		"transaction.state.log.num.partitions":     "3",

		"group.initial.rebalance.delay.ms":         "0",
		"group.min.session.timeout.ms":             "100",
		"group.consumer.min.session.timeout.ms":    "1000",
		"group.consumer.min.heartbeat.interval.ms": "100",
		// A killed broker keeps its partitions until its session ends.
		"broker.heartbeat.interval.ms": "500",
		"broker.session.timeout.ms":    "6000",

		"log.cleaner.dedupe.buffer.size": "8388608",
		"log.index.size.max.bytes":       "1048576",
	}
	maps.Copy(properties, quickGroups)
	if ca := options.TLS; ca != nil {
		maps.Copy(properties, map[string]string{
			"ssl.keystore.type":              "PEM",
			"ssl.keystore.key":               ca.Server.keyPEM,
			"ssl.keystore.certificate.chain": ca.Server.certPEM,
			"ssl.truststore.type":            "PEM",
			"ssl.truststore.certificates":    ca.root.certPEM,
		})
	}
	maps.Copy(properties, options.Properties)
	return properties
}

func startLocalApache(ctx context.Context, options KafkaOptions) (_ *Kafka, err error) {
	java, err := kafkaJava(ctx)
	if err != nil {
		return nil, err
	}
	k := &Kafka{}
	k.stop = func() error { return closeAll(k.Nodes, (*Process).close) }
	defer closeOnError(&err, k.stop)

	protocols := map[string]string{"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
	maps.Copy(protocols, options.Listeners)
	if k.Listeners, err = listenerAddrs(protocols, options.Nodes); err != nil {
		return nil, err
	}
	k.Brokers = k.Listeners["PLAINTEXT"]
	if options.JVM == nil {
		options.JVM = quickJVM
	}
	for id := range options.Nodes {
		p, err := newProcess("kafka", nil, syscall.SIGKILL)
		if err != nil {
			return nil, err
		}
		k.Nodes = append(k.Nodes, p)
		properties := k.nodeProperties(id, protocols)
		maps.Copy(properties, apacheProperties(options))
		if err := p.writeFiles(map[string]string{"server.properties": propertiesFile(properties)}); err != nil {
			return nil, err
		}
		// Native codecs are unpacked into the temporary folder, and a kill leaves them there.
		p.argv = slices.Concat(java, options.JVM, []string{"-Dlog4j2.level=WARN", "-Djava.io.tmpdir=" + p.Dir, "kafka.Kafka", "server.properties"})
		p.ready = func(ctx context.Context) error { return brokerReady(ctx, k.Brokers[id]) }
	}

	// No node is ready before a majority runs, so they start together.
	starts, startCtx := errgroup.WithContext(ctx)
	format := slices.Concat(java, quickJVM, []string{"kafka.tools.StorageTool", "format",
		"--cluster-id", kafkaClusterID, "--config", "server.properties"}, options.FormatArgs)
	for _, p := range k.Nodes {
		starts.Go(func() error {
			if err := run(p.command(startCtx, format...)); err != nil {
				return err
			}
			return p.Restart(startCtx)
		})
	}
	if err := starts.Wait(); err != nil {
		return nil, err
	}
	return k, k.awaitCoordinators(ctx)
}

// listenerAddrs reserves an address on each node for each listener.
func listenerAddrs(protocols map[string]string, nodes int) (map[string][]string, error) {
	addrs := map[string][]string{}
	for name := range protocols {
		for range nodes {
			port, err := FreePort()
			if err != nil {
				return nil, err
			}
			addrs[name] = append(addrs[name], Addr(port))
		}
	}
	return addrs, nil
}

func (k *Kafka) nodeProperties(id int, protocols map[string]string) map[string]string {
	var voters, listeners, security []string
	for voter, addr := range k.Listeners["CONTROLLER"] {
		voters = append(voters, fmt.Sprintf("%d@%s", voter, addr))
	}
	for name, protocol := range protocols {
		listeners = append(listeners, name+"://"+k.Listeners[name][id])
		security = append(security, name+":"+protocol)
	}
	return map[string]string{
		"node.id":                        strconv.Itoa(id),
		"broker.rack":                    Rack(id),
		"log.dirs":                       "data",
		"controller.quorum.voters":       strings.Join(voters, ","),
		"listeners":                      strings.Join(listeners, ","),
		"listener.security.protocol.map": strings.Join(security, ","),
	}
}

// Rack returns the rack of a local Apache Kafka node.
func Rack(node int) string { return fmt.Sprintf("rack-%d", node) }

func propertiesFile(properties map[string]string) string {
	escape := strings.NewReplacer(`\`, `\\`, "\n", `\n`)
	var file strings.Builder
	for name, value := range properties {
		fmt.Fprintf(&file, "%s=%s\n", name, escape.Replace(value))
	}
	return file.String()
}

// brokerReady succeeds once the broker lists itself, which it does when unfenced.
func brokerReady(ctx context.Context, addr string) error {
	return administer([]string{addr}, func(admin *kadm.Client) error {
		metadata, err := admin.BrokerMetadata(ctx)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(metadata.Brokers, func(b kgo.BrokerMetadata) bool { return Addr(int(b.Port)) == addr }) {
			return errors.New("the broker has not joined the cluster")
		}
		return nil
	})
}

// awaitCoordinators has the internal topics made now, not in the middle of a test.
func (k *Kafka) awaitCoordinators(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return administer(k.Brokers, func(admin *kadm.Client) error {
		return Poll(ctx, func(ctx context.Context) error {
			return errors.Join(admin.FindGroupCoordinators(ctx, "any").Error(), admin.FindTxnCoordinators(ctx, "any").Error())
		})
	})
}

// kafkaJava returns the start of a command line that can run any of Kafka's classes.
func kafkaJava(ctx context.Context) ([]string, error) {
	java, err := Java.Path(ctx)
	if err != nil {
		return nil, err
	}
	classpath, err := Classpath(ctx, kafkaArtifacts...)
	return []string{java, "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true", "-cp", classpath}, err
}

// Tool returns a command that runs one of Kafka's own tools, such as
// ConsoleProducer, against the cluster. The caller gives it input and runs it.
func (k *Kafka) Tool(ctx context.Context, class string, args ...string) (*exec.Cmd, error) {
	java, err := kafkaJava(ctx)
	if err != nil {
		return nil, err
	}
	args = slices.Concat(java[1:], quickJVM, []string{class, "--bootstrap-server", strings.Join(k.Brokers, ",")}, args)
	return exec.CommandContext(ctx, java[0], args...), nil
}
