package e2e

import (
	"fmt"
	"strings"
	"testing"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// wantHarmlessThaw wakes a member that has lost its partition to another, and checks
// that until it has left again, neither the checkpoint nor the commit goes back.
func wantHarmlessThaw(t *testing.T, env *harness.Env, frozen, owner *harness.Process) {
	t.Helper()
	const position = "select origin_id, next_offset from oncesink.checkpoints"
	checkpoint, committed := env.Rows(position), env.Committed(env.Topic, 0)
	unmoved := func() {
		env.WantRows(position, checkpoint...)
		if got := env.Committed(env.Topic, 0); got != committed {
			t.Fatalf("the commit went from %d to %d", committed, got)
		}
	}
	frozen.Thaw()
	testservers.Eventually(t, "the member to learn of its loss", func() bool {
		unmoved()
		return len(frozen.Lines("lost partitions")) > 0
	})
	frozen.Stop()
	unmoved()
	wantNoAlarm(t, frozen)
	wantNoAlarm(t, owner)
}

func TestAMemberFrozenWithBatchesInHandDoesNoHarm(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Set("batch.max_records", 5)
	env.Produce(numberedRecords(0, 30)...)
	release := env.Hold("insert into t values (12, 'in the way')")
	frozen := env.Start()
	env.WaitBlocked()
	frozen.Freeze()
	release()

	owner := env.Start()
	env.WaitCommitted()
	wantNumberedRows(t, env, 30)
	env.Exec("delete from t where id >= 10") // a stale batch would bring some back
	wantHarmlessThaw(t, env, frozen, owner)
	env.Produce(numberedRecords(10, 12)...)
	env.WaitCommitted()
	wantNumberedRows(t, env, 12)
}

func TestAMemberFrozenInTheMiddleOfACopyIsDisconnected(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	// One batch. COPY meets the row in its way after 1,000 rows, and the rest is
	// more than the sockets hold, so the member cannot finish sending it.
	const records, size = 8000, 1900
	env.Set("batch.max_bytes", 2*records*size)
	env.Set("batch.linger", "1m")
	values := make([]string, records)
	for id := range values {
		values[id] = fmt.Sprintf(`{"id":%d,"v":"%s"}`, id, strings.Repeat("x", size))
	}
	env.Produce(values...)
	release := env.Hold("insert into t values (0, 'in the way')")
	frozen := env.Start()
	env.WaitBlocked()
	frozen.Freeze()
	release()
	// No timeout of Postgres's ends a session in this state.
	env.WaitRows(`select state, wait_event from pg_stat_activity where datname = current_database() and query ilike 'copy%'`, "active|ClientRead")

	env.Set("batch", nil)
	owner := env.Start()
	env.WaitCommitted()
	wantHarmlessThaw(t, env, frozen, owner)
	env.WantRows("select count(*), min(length(v)) from t", fmt.Sprintf("%d|%d", records, size))
	wantNothingRejected(t, env)
}

func TestAMemberFrozenBeforeItsClaimDoesNotRepeatAReset(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 10)...)
	env.Load()
	resetOffsets(t, env, 3)
	release := env.Hold(fmt.Sprintf("select pg_advisory_xact_lock(hashtextextended('oncesink stream %s %s', 0))", env.Group, env.Topic))
	frozen := env.Start()
	env.WaitBlocked()
	frozen.Freeze()
	// The claim times out, and the member makes it again as it wakes.
	env.WaitRows("select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'advisory'", "0")
	release()

	owner := env.Start()
	env.WaitCommitted()
	wantHarmlessThaw(t, env, frozen, owner)
}
