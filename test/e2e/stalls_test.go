package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// The client retries each of these refusals for good, and tells nobody.
func TestWhatKafkaKeepsRefusingIsReported(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		keys    []kmsg.Key
		refusal *kerr.Error
		report  string
	}{
		"a partition with no leader": {[]kmsg.Key{kmsg.Fetch, kmsg.ListOffsets}, kerr.KafkaStorageError, "no leader"},
		"fetches":                    {[]kmsg.Key{kmsg.Fetch}, kerr.KafkaStorageError, "KAFKA_STORAGE_ERROR"},
		"commits":                    {[]kmsg.Key{kmsg.OffsetCommit}, kerr.UnknownServerError, "UNKNOWN_SERVER_ERROR"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: numberedTable, Kafka: testservers.NewKafka(t, testservers.KafkaOptions{})})
			env.Produce(numberedRecords(0, 2)...)
			member := env.Start()
			env.WaitCommitted()
			fault := env.Kafka.Fake.Fault(kfake.Fault{Keys: c.keys, Err: c.refusal, Count: -1})
			if c.keys[0] == kmsg.Fetch {
				mustPass(t, fault.Wait(t.Context(), 2)) // the fetch that was waiting has come back
			}
			env.Produce(numberedRecords(2, 4)...)
			member.WaitLog("holding and retrying", c.report)
			fault.Remove()
			member.WaitLog(`"resumed"`)
			env.WaitCommitted()
			wantNumberedRows(t, env, 4)
		})
	}
}

// Each attempt takes so long that the other partition is always due when it ends.
func TestADatabaseThatNeverAnswersIsReportedWhilePartitionsTakeTurns(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Partitions: 2})
	env.Set("postgres.timeout", "4s")
	env.Produce(numberedRecords(2, 3)...)
	member := env.Start()
	env.WaitCommitted()
	release := env.Hold("lock table t, oncesink.checkpoints")
	env.ProduceTo(env.Topic, 0, numberedRecords(0, 1)...)
	env.WaitBlocked() // so that the other partition fails later
	env.ProduceTo(env.Topic, 1, numberedRecords(1, 2)...)
	member.WaitLog("holding and retrying")
	release()
	waitRowCount(env, 3)
}

// They would share one checkpoint, which the first moves past records that the second has not stored.
func TestTwoRoutesThatTakeOneTopicToOneTableAreHeld(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Routes = [][]string{
		{"name: first", "topic_pattern: ^" + env.Topic + "$", "table: t"},
		{"name: second", "topic_pattern: ^(" + env.Topic + ")$", "table: t", "columns: {id: value.other}"},
	}
	env.Produce(`{"id":0,"other":1}`)
	env.Start().WaitLog("holding and retrying", "routes first and second")
	if got := env.Committed(env.Topic, 0); got > 0 {
		t.Errorf("offset %d is committed", got)
	}
}
