package e2e

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// startSharingMembers returns once both members own partitions.
func startSharingMembers(env *harness.Env) (first, second *harness.Process) {
	first = env.Start()
	first.WaitLog(`"assigned"`)
	second = env.Start()
	second.WaitLog(`"assigned"`)
	return first, second
}

func TestTwoMembersWithDuplicatesAcrossPartitionsStoreTheDistinctRows(t *testing.T) {
	t.Parallel()
	const keys, partitions = 3000, 4
	env := harness.New(t, harness.Options{SQL: numberedTable, Partitions: partitions})
	env.Set("batch.max_records", 200)
	first, second := startSharingMembers(env)
	random := rand.New(rand.NewPCG(1, 2))
	var records []*kgo.Record
	for partition := range partitions {
		values := numberedRecords(0, keys)
		random.Shuffle(keys, func(i, j int) { values[i], values[j] = values[j], values[i] })
		records = append(records, harness.Records("", partition, values...)...)
	}
	env.ProduceRecords(records...)
	env.WaitCommitted()
	wantNumberedRows(t, env, keys)
	for _, member := range []*harness.Process{first, second} {
		member.Stop()
		if len(member.Lines("deadlock")) > 0 {
			t.Error("the members deadlocked")
		}
	}
}

func TestEachPartitionsFirstRecordWinsAcrossBatches(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: "create table t(id int primary key, round int)", Partitions: 3})
	env.Set("batch.max_records", 7)
	for partition := range 3 {
		var values []string
		for id := range 100 {
			for round := range 4 {
				values = append(values, fmt.Sprintf(`{"id":%d,"round":%d}`, partition*1000+id, round))
			}
		}
		env.ProduceTo(env.Topic, partition, values...)
	}
	env.Load()
	env.WantRows("select round, count(*) from t group by round", "0|300")
}

func TestSIGTERMFinishesTheBatchInHandCommitsAndLeaves(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 50)...)
	release := env.Hold("insert into t values (49)")
	member := env.Start()
	env.WaitBlocked()
	if got := env.Committed(env.Topic, 0); got > 0 {
		t.Errorf("offset %d was committed before its rows", got)
	}
	member.Signal(syscall.SIGTERM)
	release()
	member.Wait().WantStatus(0)
	wantNumberedRows(t, env, 50)
	if got := env.Committed(env.Topic, 0); got != 50 {
		t.Errorf("committed %d, want 50", got)
	}
	// Kafka deletes only a group that has no members.
	deleted, err := env.Admin.DeleteGroup(t.Context(), env.Group)
	if err != nil || deleted.Err != nil {
		t.Errorf("the member did not leave: %v, %v", err, deleted.Err)
	}
}

func TestARebalanceDoesNotWaitForAStuckDatabase(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Partitions: 2})
	proxy := proxyTo(t, env.DatabaseURL)
	env.Set("postgres.url", proxy.URL(env.DatabaseURL))
	env.Set("postgres.timeout", "1h")
	env.Set("redis", nil)
	stuck := env.Start()
	env.ProduceTo(env.Topic, 0, numberedRecords(0, 1)...)
	env.ProduceTo(env.Topic, 1, numberedRecords(1, 2)...)
	env.WaitCommitted()

	proxy.Stall()
	env.ProduceTo(env.Topic, 0, numberedRecords(2, 12)...)
	env.ProduceTo(env.Topic, 1, numberedRecords(12, 22)...)
	env.Set("postgres.url", env.DatabaseURL)
	healthy := env.Start()
	stuck.WaitLog(`"revoked"`)
	env.WaitRows("select count(*) from t", "12")

	proxy.Resume()
	env.WaitCommitted()
	stuck.Stop()
	healthy.Stop()
	wantNumberedRows(t, env, 22)
}

func TestUntilCaughtUpEndsEveryMemberOnlyWhenTheGroupIs(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Partitions: 2})
	env.ProduceTo(env.Topic, 0, numberedRecords(0, 100)...)
	env.ProduceTo(env.Topic, 1, numberedRecords(100, 200)...)
	release := env.Hold("insert into t values (199)")
	// One of the three gets no partition.
	var members []*harness.Process
	for range 3 {
		members = append(members, env.Start("--until-caught-up"))
	}
	for _, member := range members {
		member.WaitLog("joining the group")
	}
	env.WaitBlocked()
	release()
	testservers.Eventually(t, "a member to end", func() bool { return !members[0].Running() || !members[1].Running() || !members[2].Running() })
	wantNumberedRows(t, env, 200)
	for _, member := range members {
		member.Wait().WantStatus(0)
	}
}

func TestUntilCaughtUpEndsOnAnEmptyTopicAndWithNothingNew(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Partitions: 3})
	env.Load()
	wantNumberedRows(t, env, 0)
	env.Produce(numberedRecords(0, 2)...)
	env.Load().WantStderr(`"rows":2`)
	env.Load().WantStderr(`"rows":0,"duplicates":0`)
}

func TestAbortedTransactionsNeverLandAndTheirMarkersAreCommittedPast(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Partitions: 2})
	producer := env.NewClient(kgo.TransactionalID(env.Group))
	begin := func(records ...*kgo.Record) {
		mustPass(t, producer.BeginTransaction())
		mustPass(t, producer.ProduceSync(t.Context(), records...).FirstErr())
	}
	end := func(how kgo.TransactionEndTry) {
		mustPass(t, producer.EndTransaction(t.Context(), how))
	}
	aborted := func(partition int) []*kgo.Record {
		return harness.Records(env.Topic, partition, `{"id":1,"v":"aborted"}`, `{"id":99}`, `aborted`)
	}
	begin(append(aborted(0), aborted(1)...)...)
	end(kgo.TryAbort)
	begin(harness.Records(env.Topic, 0, numberedRecords(0, 3)...)...)
	end(kgo.TryCommit)
	begin(aborted(0)...)
	end(kgo.TryAbort)
	// Partition 0 holds 9 records and 3 markers; then a transaction that stays open.
	begin(harness.Records(env.Topic, 0, numberedRecords(3, 5)...)...)
	env.Load()
	wantNumberedRows(t, env, 3)
	if first, second := env.Committed(env.Topic, 0), env.Committed(env.Topic, 1); first != 12 || second != 4 {
		t.Errorf("committed %d and %d, want 12 and 4", first, second)
	}

	member := env.Start()
	end(kgo.TryCommit)
	env.WaitCommitted()
	member.Stop()
	wantNumberedRows(t, env, 5)
}

func TestMembersThatComeAndGoAmongBadRowsAndEqualKeysLoseNothing(t *testing.T) {
	t.Parallel()
	const partitions, perRound = 4, 300
	env := harness.New(t, harness.Options{SQL: "create extension citext; create table t(id citext primary key, n int check (n % 100 <> 7))", Partitions: partitions})
	env.Set("batch.max_records", 100)
	random := rand.New(rand.NewPCG(3, 4))
	sent := 0
	sendRound := func() {
		var records []*kgo.Record
		for partition, spelling := range [partitions]string{"key", "KEY", "Key", "key"} {
			for _, i := range random.Perm(perRound) {
				records = append(records, harness.Records("", partition, fmt.Sprintf(`{"id":"%s%d","n":%[2]d}`, spelling, sent+i))...)
			}
		}
		env.ProduceRecords(records...)
		sent += perRound
	}
	first, second := startSharingMembers(env)
	sendRound()
	third := env.Start()
	sendRound()
	first.Stop()
	sendRound()
	third.WaitLog(`"assigned"`)
	sendRound()
	env.WaitCommitted()
	second.Stop()
	third.Stop()
	env.WantRows("select count(*), count(*) filter (where id = ('key' || n)::citext) from t", fmt.Sprintf("%d|%[1]d", sent/100*99))
	env.WantRows("select code, count(*) from oncesink.dead_letters group by code", fmt.Sprint("23514|", partitions*sent/100))
}
