package e2e

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

const (
	retentionRemoved = "retention removed records"
	kafkaTruncated   = "log was truncated"
)

func TestRecordsThatRetentionRemovedAreReportedWithTheirRange(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 2)...)
	env.Load()

	t.Log("at the start")
	env.Produce(numberedRecords(2, 6)...)
	removeRecords(t, env, 5)
	member := env.Start()
	wantRange(member, retentionRemoved, 2, 5)
	env.WaitCommitted()

	t.Log("while the partition is held")
	env.Exec("alter table t rename to away")
	env.Produce(numberedRecords(6, 9)...)
	member.WaitLog("holding and retrying")
	removeRecords(t, env, 8)
	env.Exec("alter table away rename to t")
	wantRange(member, retentionRemoved, 6, 8)
	env.WaitCommitted()
	env.WantRows("select id from t order by id", "0", "1", "5", "8")
	if lines := member.Lines(`"level":"error"`, retentionRemoved); len(lines) != 2 {
		t.Errorf("want two errors, got %q", lines)
	}
}

func TestRetentionThatOvertakesAFetchIsReported(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Kafka: testservers.NewKafka(t, testservers.KafkaOptions{})})
	env.Produce(numberedRecords(0, 2)...)
	member := env.Serve()
	env.WaitCommitted()
	away := env.Kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.KafkaStorageError, Count: -1})
	mustPass(t, away.Wait(t.Context(), 1))
	env.Produce(numberedRecords(2, 6)...)
	removeRecords(t, env, 5)
	away.Remove()
	wantRange(member.Process, retentionRemoved, 2, 5)
	env.WaitRows("select id from t order by id", "0", "1", "5")
	member.WaitMetric(1, "oncesink_retention_gaps_total")
}

func TestARefusedFetchHoldsAnIdlePartition(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Kafka: testservers.NewKafka(t, testservers.KafkaOptions{})})
	refusal := env.Kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	member := env.Start()
	member.WaitLog("holding and retrying", "TOPIC_AUTHORIZATION_FAILED")
	refusal.Remove()
	member.WaitLog(`"resumed"`)
}

// The checkpoint is moved to where a member would be that had read records which the log then lost.
func TestAPositionInALostPartOfTheLogIsReadAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		epoch, offset, from int
	}{
		"the log has grown past it": {0, 8, 4},
		"the log is shorter":        {0, 20, 4},
		"it has no epoch":           {-1, 20, 0},
		"its epoch is unknown":      {7, 20, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: numberedTable, Kafka: testservers.NewKafka(t, testservers.KafkaOptions{})})
			env.Produce(numberedRecords(0, 4)...)
			env.Load()
			env.Exec("update oncesink.checkpoints set next_offset = $1, leader_epoch = $2", c.offset, c.epoch)
			mustPass(t, env.Kafka.Fake.MoveTopicPartition(env.Topic, 0, 0)) // a new epoch
			env.Produce(numberedRecords(4, 10)...)
			member := env.Start("--until-caught-up")
			member.Wait().WantStatus(0)
			wantNumberedRows(t, env, 10)
			wantRange(member, kafkaTruncated, c.from, c.offset)
		})
	}
}

// openTransaction produces records in a transaction, and returns the function that ends it.
func openTransaction(t *testing.T, env *harness.Env, records ...*kgo.Record) (end func(kgo.TransactionEndTry)) {
	t.Helper()
	client := env.NewClient(kgo.TransactionalID(testservers.Name(t)), kgo.TransactionTimeout(5*time.Minute))
	mustPass(t, client.BeginTransaction())
	mustPass(t, client.ProduceSync(t.Context(), records...).FirstErr())
	return func(try kgo.TransactionEndTry) { mustPass(t, client.EndTransaction(t.Context(), try)) }
}

// waitStable waits until the last stable offset has reached an offset.
func waitStable(t *testing.T, env *harness.Env, offset int64) {
	t.Helper()
	testservers.Eventually(t, "the last stable offset", func() bool {
		ends, err := env.Admin.ListCommittedOffsets(t.Context(), env.Topic)
		return err == nil && ends[env.Topic][0].Offset >= offset
	})
}

func TestAbortedRecordsJustBelowAnOpenTransactionArePassed(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	// The aborted transaction's marker lies behind the open one's record, where no reader gets to.
	hideTail := func(id int, stable int64) func(kgo.TransactionEndTry) {
		endAborted := openTransaction(t, env, harness.Records(env.Topic, 0, numberedRecords(100, 103)...)...)
		endOpen := openTransaction(t, env, harness.Records(env.Topic, 0, numberedRecords(id, id+1)...)...)
		endAborted(kgo.TryAbort)
		waitStable(t, env, stable)
		return endOpen
	}
	env.Produce(numberedRecords(0, 2)...)
	endOpen := hideTail(2, 5)
	env.Load()
	if got := env.Committed(env.Topic, 0); got != 5 {
		t.Errorf("committed %d, want 5", got)
	}

	t.Log("under an idle member")
	member := env.Start()
	endOpen(kgo.TryCommit)
	waitStable(t, env, 8)
	env.WaitCommitted()
	endOpen = hideTail(3, 11)
	testservers.Eventually(t, "the commit of offset 11", func() bool { return env.Committed(env.Topic, 0) == 11 })
	endOpen(kgo.TryCommit)
	waitRowCount(env, 4)
	wantNumberedRows(t, env, 4)
	wantNoAlarm(t, member)
}
