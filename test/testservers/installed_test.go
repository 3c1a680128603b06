//go:build kafka

package testservers

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func TestApacheKafkaKeepsRecordsThroughAKilledNode(t *testing.T) {
	ctx, ca := t.Context(), newCA(t)
	cluster := NewKafka(t, KafkaOptions{
		Apache: true, Nodes: 3, TLS: ca,
		Listeners:  map[string]string{"SECURE": "SASL_SSL"},
		FormatArgs: []string{"--add-scram", "SCRAM-SHA-256=[name=app,password=secret]"},
		Properties: map[string]string{
			"sasl.enabled.mechanisms":                             "SCRAM-SHA-256",
			"listener.name.secure.scram-sha-256.sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
		},
	})
	must(t, cluster.CreateTopic(ctx, "events", 3, nil))
	producer, err := cluster.Tool(ctx, ConsoleProducer, "--topic", "events", "--compression-codec", "zstd")
	must(t, err)
	producer.Stdin = strings.NewReader("hello\n")
	must(t, run(producer))

	must(t, cluster.Nodes[0].Kill())
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.Listeners["SECURE"]...), kgo.DialTLSConfig(ca.ClientConfig()),
		kgo.SASL(scram.Auth{User: "app", Pass: "secret"}.AsSha256Mechanism()), kgo.ConsumeTopics("events"), kgo.ConsumerGroup("readers"))
	must(t, err)
	defer client.Close()
	Eventually(t, "the record", func() bool {
		records := client.PollFetches(nil).Records() //nolint:staticcheck // a nil context polls without waiting
		return len(records) == 1 && string(records[0].Value) == "hello"
	})
	must(t, cluster.Nodes[0].Restart(ctx))

	list, err := cluster.Tool(ctx, ConsumerGroups, "--list")
	must(t, err)
	if groups, err := output(list); err != nil || !strings.Contains(groups, "readers") {
		t.Errorf("the groups are %q (%v)", groups, err)
	}
	kcat, err := Kcat.Path(ctx)
	must(t, err)
	if got, err := output(exec.CommandContext(ctx, kcat, "-C", "-e", "-b", cluster.Brokers[0], "-t", "events")); got != "hello" {
		t.Errorf("kcat read %q (%v)", got, err)
	}
}

func TestNewestPostgresRuns(t *testing.T) {
	server := NewPostgres(t, PostgresOptions{Program: &NewestPostgres})
	if version, _ := strconv.Atoi(query(t, server.URL, "SHOW server_version_num")); version < 180000 {
		t.Errorf("the version is %d", version)
	}
}

func TestValkeyRuns(t *testing.T) {
	server := NewRedis(t, RedisOptions{Program: &ValkeyServer})
	must(t, expectLine(server.Client.Info(t.Context(), "server"), "server_name:valkey"))
}

func TestPgBouncerKeepsNoSessionState(t *testing.T) {
	conn := connect(t, Own(t, StartPgBouncer, NewPostgres(t, PostgresOptions{})).DatabaseURL("postgres"))
	_, err := conn.Exec(t.Context(), "CREATE TEMPORARY TABLE t ()")
	must(t, err)
	if _, err = conn.Exec(t.Context(), "TABLE t"); !strings.Contains(fmt.Sprint(err), "does not exist") {
		t.Errorf("reading an earlier transaction's temporary table gave %v", err)
	}
}
