package testservers

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// KafkaOptions shapes a Kafka cluster. The zero value is one in-process broker.
type KafkaOptions struct {
	// Nodes is the number of brokers; 0 means 1.
	Nodes int
	// Properties are broker settings, by name.
	Properties map[string]string
	// Fake holds extra options for kfake.
	Fake []kfake.Opt

	// Apache runs Apache Kafka in KRaft mode, not kfake. The options below are its own.
	Apache bool
	// Local runs it from its jars even where Docker answers. Faults need it,
	// and several nodes or any option below imply it.
	Local bool
	// Listeners adds listeners: name to security protocol, such as SASL_SSL.
	Listeners map[string]string
	// TLS gives the brokers their certificate, and the authority that they trust.
	TLS *CA
	// FormatArgs are extra arguments for formatting storage, such as --add-scram.
	FormatArgs []string
	// JVM replaces the Java options, which otherwise favour a quick start over speed.
	JVM []string
}

// Kafka is a running cluster. It does not create topics on demand.
type Kafka struct {
	// Brokers are the plaintext addresses.
	Brokers []string
	// Fake is the in-process cluster, for faults at the wire; nil with Apache Kafka.
	Fake *kfake.Cluster
	// Nodes holds local Apache Kafka's processes. A node's ID is its index, here
	// and in Brokers. Restart returns only once a majority of the nodes runs.
	Nodes []*Process
	// Listeners holds local Apache Kafka's addresses, by listener name.
	Listeners map[string][]string

	stop func() error
}

// quickGroups lets groups notice a lost member, and rebalance, in seconds.
var quickGroups = map[string]string{
	"group.consumer.heartbeat.interval.ms": "500",
	"group.consumer.session.timeout.ms":    "6000",
}

// StartKafka starts an empty cluster. The context bounds only the start.
func StartKafka(ctx context.Context, options KafkaOptions) (*Kafka, error) {
	options.Nodes = max(1, options.Nodes)
	if !options.Apache {
		return startFake(options)
	}
	local := options.Local || options.Nodes > 1 ||
		options.Listeners != nil || options.TLS != nil || options.FormatArgs != nil || options.JVM != nil
	if !local && dockerAnswers() {
		return startKafkaContainer(ctx, options)
	}
	return startLocalApache(ctx, options)
}

func startFake(options KafkaOptions) (*Kafka, error) {
	properties := maps.Clone(quickGroups)
	maps.Copy(properties, options.Properties)
	cluster, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.NumBrokers(options.Nodes),
		kfake.GroupMinSessionTimeout(100 * time.Millisecond),
		kfake.BrokerConfigs(properties),
	}, options.Fake...)...)
	if err != nil {
		return nil, fmt.Errorf("start kfake: %w", err)
	}
	return &Kafka{Brokers: cluster.ListenAddrs(), Fake: cluster, stop: func() error { cluster.Close(); return nil }}, nil
}

// CreateTopic makes a topic with a replica on every broker, up to three, and
// waits until each partition's leader answers. configs may be nil.
func (k *Kafka) CreateTopic(ctx context.Context, name string, partitions int, configs map[string]*string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return administer(k.Brokers, func(admin *kadm.Client) error {
		if _, err := admin.CreateTopic(ctx, int32(partitions), int16(min(3, len(k.Brokers))), configs, name); err != nil {
			return fmt.Errorf("create topic %s: %w", name, err)
		}
		return Poll(ctx, func(ctx context.Context) error {
			ends, err := admin.ListEndOffsets(ctx, name)
			if err != nil {
				return err
			}
			if len(ends[name]) != partitions {
				return fmt.Errorf("topic %s shows %d of %d partitions", name, len(ends[name]), partitions)
			}
			return ends.Error()
		})
	})
}

// administer lends use a client that caches next to nothing.
func administer(brokers []string, use func(*kadm.Client) error) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.MetadataMinAge(50*time.Millisecond))
	if err != nil {
		return err
	}
	defer client.Close()
	return use(kadm.NewClient(client))
}

// Close stops the cluster and removes its data.
func (k *Kafka) Close() error { return k.stop() }
