package e2e

import (
	"testing"

	"oncesink/test/harness"
)

func TestReplayFailsOnlyOnRejectionsThatAreNew(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: repairTable})
	env.Produce(`{"id":-1,"v":-1}`, `not json`, `nor this`, `{"id":1,"v":1}`)
	env.Load()
	env.Run("replay", "--from", "earliest", "--dry-run").WantStatus(0).WantStdout("3 would be rejected")
	env.Run("replay", "--from", "earliest").WantStatus(0).WantStdout("3 rejected")

	env.Run("dead-letters", "purge", "--yes").WantStatus(0)
	env.Run("replay", "--from", "1", "--dry-run").WantStatus(1).WantStderr("rejects most records (2 of 3)")
	env.Run("replay", "--from", "earliest").WantStatus(1).WantStderr("rejects most records (3 of 4)")
}

func TestVerifyCountsLoadedRecordsThatHaveExpired(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 1000)
	removeRecords(t, env, 1000)
	env.Produce(repairRecords(1000, 1001)...)
	if b := wantVerdict(t, env, "unread removed").Backlogs[0]; b.Loaded != 1000 || b.Unread != 1 || b.Passed {
		t.Errorf("backlog: %+v", b)
	}
}

func TestVerifyPassesABacklogThatIsLoadedMeanwhile(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 2)
	env.Produce(repairRecords(2, 10)...)
	// verify has fixed its range by the time that it waits for the dead letters.
	release := env.Hold("lock table oncesink.dead_letters")
	verify := env.Command("verify")
	env.WaitBlocked()
	env.Exec("update oncesink.checkpoints set next_offset = 10")
	release()
	verify.Wait().WantStatus(0).WantStdout("8 offsets loaded meanwhile")
}
