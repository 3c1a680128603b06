package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
)

const (
	idList         = "select string_agg(id::text, ' ' order by id) from t"
	othersCommit   = "another client committed past unread records"
	checkpointCopy = "create table saved_t as table t; create table saved_checkpoints as table oncesink.checkpoints"
	restoreCopy    = `truncate t, oncesink.checkpoints; insert into t table saved_t; insert into oncesink.checkpoints table saved_checkpoints`
)

// consumeAsTheGroup reads n records with the group's name and commits, as a console consumer does.
func consumeAsTheGroup(t *testing.T, env *harness.Env, n int) {
	t.Helper()
	client := env.NewClient(kgo.ConsumerGroup(env.Group), kgo.ConsumeTopics(env.Topic), kgo.DisableAutoCommit())
	for n > 0 {
		records := client.PollRecords(t.Context(), n).Records()
		mustPass(t, client.CommitRecords(t.Context(), records...))
		n -= len(records)
	}
	client.Close()
}

func TestAnotherConsumerWithTheGroupsNameMakesItSkipNothing(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 5)...)
	env.Load()
	env.Produce(numberedRecords(5, 14)...)
	consumeAsTheGroup(t, env, 5)
	member := env.Start("--until-caught-up")
	member.Wait().WantStatus(0)
	wantRange(member, othersCommit, 5, 10)
	wantNumberedRows(t, env, 14)

	t.Log("nor when the table has been made again")
	env.Exec("drop table t; " + numberedTable)
	resetOffsets(t, env, 14)
	env.Load()
	wantNumberedRows(t, env, 14)
}

func TestAnotherToolsCommitMovesTheGroupBack(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 5)...)
	env.Load()
	env.Exec("delete from t")
	resetOffsets(t, env, 3)
	member := env.Start("--until-caught-up")
	member.Wait().WantStatus(0).WantStderr("set outside oncesink")
	env.WantRows(idList, "3 4")
	wantNoAlarm(t, member)
}

func TestResetShowsItsMovesAndMakesThemOnlyWithConsent(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 3)...)
	env.Load()
	env.Produce(numberedRecords(3, 10)...)

	env.Run("reset", "--to", "8").WantStatus(2).WantStdout("skips 5 offsets").WantStderr("--yes")
	env.Run("reset", "--to", "latest", "--dry-run").WantStatus(0).WantStdout("skips 7 offsets")
	env.Run("reset", "--to", "20260301", "--yes").WantStatus(2).WantStderr("no partition has reached")
	env.Run("reset", "--to", "0", "--partition", "1", "--yes").WantStatus(2).WantStderr("no partition 1")
	env.WantRows("select next_offset from oncesink.checkpoints", "3")

	env.Run("reset", "--to", "8", "--yes").WantStatus(0)
	member := env.Start()
	env.WaitCommitted()
	env.WantRows(idList, "0 1 2 8 9")
	wantNoAlarm(t, member)
	env.Run("reset", "--to", "earliest", "--yes").WantStatus(1).WantStderr("stop them first")
	env.WantRows("select next_offset from oncesink.checkpoints", "10")
	member.Stop()

	type move struct{ From, To int }
	if moves := stdoutJSON[[]move](t, env.Run("reset", "--to", "earliest", "--yes", "--json").WantStatus(0)); fmt.Sprint(moves) != "[{10 0}]" {
		t.Errorf("moves: %v", moves)
	}
	env.Load()
	wantNumberedRows(t, env, 10)
}

func TestResetPlacesANewGroupAtATime(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Partitions: 2})
	for id, age := range []time.Duration{3 * time.Hour, 3 * time.Hour, time.Hour, 4 * time.Hour} {
		env.ProduceRecords(&kgo.Record{Partition: int32(id % 2), Timestamp: time.Now().Add(-age), Value: fmt.Appendf(nil, `{"id":%d}`, id)})
	}
	env.Run("reset", "--to", "2h", "--partition", "0", "--yes").WantStatus(2).WantStderr("leave out --partition")
	env.Run("reset", "--to", "2h", "--yes").WantStatus(0)
	env.Load()
	env.WantRows(idList, "2")
}

func TestARestoreToBeforeSeveralResetsMissesNothing(t *testing.T) {
	t.Parallel()
	for name, reset := range map[string]func(*testing.T, *harness.Env, int64){
		"by another tool": resetOffsets,
		"by reset": func(_ *testing.T, env *harness.Env, to int64) {
			env.Run("reset", "--yes", "--to", fmt.Sprint(to)).WantStatus(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: numberedTable})
			env.Set("kafka.start", "latest")
			env.Produce(numberedRecords(0, 5)...)
			env.Load()
			env.Produce(numberedRecords(5, 10)...)
			env.Load()
			env.Exec(checkpointCopy)
			for _, to := range []int64{0, 9} {
				reset(t, env, to)
				env.Load()
			}
			wantNumberedRows(t, env, 10)
			env.Exec(restoreCopy)
			env.Load()
			wantNumberedRows(t, env, 10)
		})
	}
}
