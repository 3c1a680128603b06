package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// resetOffsets commits for the stopped group from outside: with Kafka's own tool, where there is one.
func resetOffsets(t *testing.T, env *harness.Env, offset int64) {
	t.Helper()
	if env.Kafka.Fake != nil {
		var offsets kadm.Offsets
		offsets.AddOffset(env.Topic, 0, offset, -1)
		mustPass(t, env.Admin.CommitAllOffsets(t.Context(), env.Group, offsets))
		return
	}
	tool, err := env.Kafka.Tool(t.Context(), testservers.ConsumerGroups,
		"--group", env.Group, "--topic", env.Topic, "--reset-offsets", "--to-offset", fmt.Sprint(offset), "--execute")
	mustPass(t, err)
	if out, err := tool.CombinedOutput(); err != nil || env.Committed(env.Topic, 0) != offset {
		t.Fatalf("the reset failed: %v\n%s", err, out)
	}
}

func TestAnEarlierConsumersOffsetsOutrankTheStartSetting(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Set("kafka.start", "latest")
	env.Produce(numberedRecords(0, 4)...)
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: env.Topic, At: 2, Metadata: "another consumer's"})
	mustPass(t, env.Admin.CommitAllOffsets(t.Context(), env.Group, offsets))
	env.Load()
	env.WantRows("select id from t order by id", "2", "3")
}

// deleteGroup removes the group's offsets, as their expiry does.
func deleteGroup(t *testing.T, env *harness.Env) {
	t.Helper()
	testservers.Eventually(t, "the group to be empty, and deleted", func() bool {
		deleted, err := env.Admin.DeleteGroup(t.Context(), env.Group)
		return errors.Join(err, deleted.Err) == nil
	})
}

func TestStartLatestSurvivesACrashAndTheLossOfEitherRecordOfIt(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, *harness.Env){
		"nothing":        func(*testing.T, *harness.Env) {},
		"the commit":     deleteGroup,
		"the checkpoint": func(_ *testing.T, env *harness.Env) { env.Exec("drop schema oncesink cascade") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: numberedTable})
			env.Set("kafka.start", "latest")
			env.Set("kafka.session_timeout", "2s")
			env.Produce(numberedRecords(100, 103)...)
			member := env.Start()
			env.WaitCommitted()
			member.Kill()
			env.Produce(numberedRecords(0, 3)...)
			lose(t, env)
			env.Load()
			wantNumberedRows(t, env, 3)
		})
	}
}

func TestStartLatestIsOneMomentForEveryMemberAndPartition(t *testing.T) {
	t.Parallel()
	const partitions = 4
	env := harness.New(t, harness.Options{SQL: "create table t(p int, o bigint, primary key (p, o))", Partitions: partitions,
		Route: []string{"columns: {p: kafka.partition, o: kafka.offset}"}})
	env.Set("kafka.start", "latest")
	produce := func() {
		for p := range partitions {
			env.ProduceTo(env.Topic, p, "{}")
		}
	}
	produce()
	first, second := env.Start(), env.Start()
	testservers.Eventually(t, "both members to own partitions of a topic that keeps growing", func() bool {
		produce()
		return len(first.Lines(`"assigned"`)) > 0 && len(second.Lines(`"assigned"`)) > 0 && env.Int("select count(distinct p) from t") == partitions
	})
	produce()
	env.WaitCommitted()
	env.WantRows(`select origin_offset > 0, min(o) = origin_offset, count(*) = next_offset - origin_offset
		from oncesink.checkpoints join t on p = kafka_partition group by p, origin_offset, next_offset`, "t|t|t", "t|t|t", "t|t|t", "t|t|t")
	for _, member := range []*harness.Process{first, second} {
		wantNoAlarm(t, member)
		if lines := member.Lines("reading from the start of the log"); len(lines) > 0 {
			t.Errorf("taken for an added partition: %s", lines)
		}
	}
}

func TestStartLatestReadsAllOfATopicThatAppearedWhileNoMemberRan(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Set("kafka.start", "latest")
	env.Routes = [][]string{{"topic_pattern: ^" + env.Topic + ".*", "table: t"}}
	create := func(name string, records []string) {
		mustPass(t, env.Kafka.CreateTopic(t.Context(), name, 1, nil))
		env.ProduceTo(name, 0, records...)
	}
	env.Produce(numberedRecords(100, 102)...)
	create(env.Topic+"-old", numberedRecords(102, 104))
	env.Load()
	create(env.Topic+"-new", numberedRecords(0, 3))
	env.Load()
	wantNumberedRows(t, env, 3)

	t.Log("also if the pattern is edited before a member runs")
	create(env.Topic+"-newer", numberedRecords(3, 5))
	env.Routes[0][0] += "|unused"
	env.Load()
	wantNumberedRows(t, env, 5)

	t.Log("a route that is added starts at the end")
	added := env.NewTopic(1)
	env.ProduceTo(added, 0, numberedRecords(104, 106)...)
	env.AddRoute(added, "t")
	env.Load()
	wantNumberedRows(t, env, 5)
}

func TestStartAtATimeBeginsWithTheFirstRecordNotBeforeIt(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Partitions: 3})
	start := time.Now().Add(-time.Hour).Truncate(time.Second)
	env.Set("kafka.start", start.Format(time.RFC3339))
	for id, r := range []struct {
		partition int32
		after     time.Duration
	}{{0, -time.Millisecond}, {0, 0}, {0, time.Minute}, {1, -time.Minute}} {
		env.ProduceRecords(&kgo.Record{Partition: r.partition, Timestamp: start.Add(r.after), Value: fmt.Appendf(nil, `{"id":%d}`, id)})
	}
	env.Load()
	env.WantRows("select id from t order by id", "1", "2")
	env.WantRows("select origin_offset from oncesink.checkpoints order by kafka_partition", "1", "1", "0")
}

func TestExpiredOffsetsResumeFromTheCheckpoint(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(100, 103)...)
	env.Load()
	env.Exec("delete from t") // they would come back if the topic were read again
	deleteGroup(t, env)
	env.Produce(numberedRecords(0, 3)...)
	env.Load().WantStderr("Kafka has no offset for the group")
	wantNumberedRows(t, env, 3)
}

func TestAnAddedPartitionIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Set("kafka.start", "latest")
	grow := func(partition int) {
		added, err := env.Admin.CreatePartitions(t.Context(), 1, env.Topic)
		mustPass(t, errors.Join(err, added.Error()))
		testservers.Eventually(t, "the new partition to have a leader", func() bool {
			ends, err := kadm.NewClient(env.NewClient()).ListEndOffsets(t.Context(), env.Topic)
			return err == nil && ends.Error() == nil && len(ends[env.Topic]) > partition
		})
		env.Client = env.NewClient()
		env.ProduceTo(env.Topic, partition, numberedRecords(2*partition-2, 2*partition)...)
	}
	env.Load()
	grow(1)
	member := env.Start()
	waitRowCount(env, 2)
	grow(2)
	waitRowCount(env, 4)
	wantNumberedRows(t, env, 4)
	member.WaitLog("the partition or its topic is new", `"partition":2`)
}

// recreateTopic deletes the topic and makes another of its name.
func recreateTopic(t *testing.T, env *harness.Env, partitions int) {
	t.Helper()
	deleted, err := env.Admin.DeleteTopic(t.Context(), env.Topic)
	mustPass(t, errors.Join(err, deleted.Err))
	mustPass(t, env.Kafka.CreateTopic(t.Context(), env.Topic, partitions, nil))
	env.Client = env.NewClient()
	env.Admin = kadm.NewClient(env.Client)
}

func TestARecreatedTopicIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	for _, route := range []string{"topic: %s", "topic_pattern: ^%s$"} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: numberedTable, Partitions: 2})
			env.Routes = [][]string{{fmt.Sprintf(route, env.Topic), "table: t"}}
			env.Set("kafka.start", "latest")
			env.Load()
			env.Produce(numberedRecords(0, 3)...)
			env.Load()

			t.Log("while stopped, and with more records than the old position")
			recreateTopic(t, env, 2)
			env.Produce(numberedRecords(3, 8)...)
			env.Load().WantStderr("the partition or its topic is new")
			wantNumberedRows(t, env, 8)

			member := env.Start()
			env.Produce(numberedRecords(8, 9)...)
			rows := 9
			for _, partitions := range []int{3, 1} {
				waitRowCount(env, rows)
				t.Logf("while running, with %d partitions", partitions)
				recreateTopic(t, env, partitions)
				for p := range partitions {
					env.ProduceTo(env.Topic, p, numberedRecords(rows, rows+2)...)
					rows += 2
				}
			}
			waitRowCount(env, rows)
			env.WaitCommitted()
			member.WaitLog("deleted and created again")
			wantNumberedRows(t, env, rows)
			wantNoAlarm(t, member)
		})
	}
}
