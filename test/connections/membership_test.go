//go:build kafka

package connections

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// assigned marks the log line of an assignment.
const assigned = `"msg":"assigned"`

// staticEnv has two partitions, and sessions that outlast the test.
func (k secureKafka) staticEnv(t *testing.T, protocol string) *harness.Env {
	env := newEnv(t, harness.Options{Kafka: k.Kafka, SQL: table, Partitions: 2})
	env.Set("kafka.protocol", protocol)
	env.Set("kafka.session_timeout", "60s")
	return env
}

func startStatic(t *testing.T, env *harness.Env, id string) member {
	t.Helper()
	return startMember(t, env, "--set", "kafka.instance_id="+id)
}

func produceToBoth(env *harness.Env, first int) {
	env.ProduceTo(env.Topic, 0, ids(first, first+4)...)
	env.ProduceTo(env.Topic, 1, ids(first+5, first+9)...)
}

func (k secureKafka) testRestart(t *testing.T, protocol string) {
	t.Parallel()
	env := k.staticEnv(t, protocol)
	steady := startStatic(t, env, "steady")
	steady.WaitLog(assigned)
	restarting := startStatic(t, env, "restarting")
	_, partitions, _ := strings.Cut(restarting.WaitLog(assigned), `"partitions"`)
	produceToBoth(env, 1)
	env.WaitCommitted()
	changes := func() []string {
		return slices.Concat(steady.Lines(assigned), steady.Lines(`"msg":"revoked"`), steady.Lines("joining group"))
	}
	before := changes()

	restarting.Stop()
	produceToBoth(env, 11)
	env.WaitRows("select count(*) from t", "15")
	startStatic(t, env, "restarting").WaitLog(assigned, strings.TrimSpace(partitions))
	env.WaitCommitted()
	env.WantRows("select count(*) from t", "20")
	if after := changes(); !slices.Equal(after, before) {
		t.Errorf("the other member went through a rebalance:\nbefore %q\nafter %q", before, after)
	}
}

func (k secureKafka) testSharedID(t *testing.T, protocol string) {
	t.Parallel()
	env := k.staticEnv(t, protocol)
	first := startStatic(t, env, "twin")
	first.WaitLog(assigned)
	second := startStatic(t, env, "twin")
	// The classic protocol prefers the newcomer.
	shutOut, other := second, first
	if protocol == "classic" {
		shutOut, other = first, second
	}
	shutOut.WaitLog(`"level":"error"`, "kafka.instance_id; give each member its own")
	shutOut.waitPage("/readyz", "group is held by kafka")
	produceToBoth(env, 1)
	env.WaitCommitted()
	shutOut.Stop()
	produceToBoth(env, 6)
	env.WaitCommitted()
	env.WantRows("select count(*) from t", "15")
	other.Stop()
}

func TestARackIsServedByItsFollower(t *testing.T) {
	cluster := testservers.NewKafka(t, testservers.KafkaOptions{Apache: true, Nodes: 2, Properties: map[string]string{
		"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
		// Neither node may be taken for dead, or leadership would move.
		"broker.session.timeout.ms": "60000",
	}})
	env := newEnv(t, harness.Options{Kafka: cluster, SQL: table})
	env.Produce(ids(1, 10)...)
	leader := func() int {
		topics, err := env.Admin.ListTopics(t.Context(), env.Topic)
		must(t, err)
		return int(topics[env.Topic].Partitions[0].Leader)
	}
	follower := 1 - leader()
	logRequests(t, env, follower)
	fetchedBy := func(client string) bool {
		return slices.ContainsFunc(strings.Split(cluster.Nodes[follower].Log(), "\n"), func(line string) bool {
			return strings.Contains(line, `"FETCH"`) && strings.Contains(line, `"clientId":"`+client+`"`)
		})
	}

	env.Load("--set", "kafka.client_id=anywhere")
	env.Produce(ids(11, 20)...)
	env.Load("--set", "kafka.client_id=nearby", "--set", "kafka.rack="+testservers.Rack(follower))
	env.WantRows("select count(*) from t", "20")
	testservers.Eventually(t, "a fetch in the follower's log", func() bool { return fetchedBy("nearby") })
	if fetchedBy("anywhere") || leader() == follower {
		t.Error("the follower served a member with no rack, or became the leader")
	}
}

// logRequests has a node log each request that it answers.
func logRequests(t *testing.T, env *harness.Env, node int) {
	t.Helper()
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBrokerLogger, ResourceName: strconv.Itoa(node),
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "kafka.request.logger", Value: new("DEBUG")}},
	}}
	response, err := request.RequestWith(t.Context(), env.Client)
	must(t, err)
	must(t, kerr.ErrorForCode(response.Resources[0].ErrorCode))
}
