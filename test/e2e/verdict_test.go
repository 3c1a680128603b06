package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/consumer/repair/audit"
	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// wantVerdict runs verify, and checks its remarks' kinds. A ! marks one that fails.
func wantVerdict(t *testing.T, env *harness.Env, want string, args ...string) audit.Report {
	t.Helper()
	status := min(strings.Count(want, "!"), 1)
	report := stdoutJSON[audit.Report](t, env.Run(append([]string{"verify", "--json"}, args...)...).WantStatus(status))
	var kinds []string
	for _, remark := range report.Verdict {
		kinds = append(kinds, string(remark.Kind)+map[bool]string{true: "!"}[remark.Fails])
	}
	if got := strings.Join(kinds, " "); got != want || report.OK != (status == 0) {
		t.Fatalf("verify %v: got %+v, want %s", args, report.Verdict, want)
	}
	return report
}

func TestVerdictOnDeadLetters(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: repairTable})
	env.Produce(`{"id":-1,"v":-1}`, `not json`)
	env.Load()
	env.Run("verify").WantStatus(1).WantStdout("Failed").WantStderr("2 of 2 records kept as dead letters")
	env.Produce(repairRecords(0, 5)...)
	env.Load()
	wantVerdict(t, env, "dead_letters")
	wantVerdict(t, env, "dead_letters!", "--strict")
}

func TestVerdictTellsLaterDuplicatesFromChangedRows(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 10)
	env.Produce(`{"id":1,"v":91}`, `{"id":1,"v":92}`, `{"id":1,"v":93}`, `{"id":2,"v":94}`, `{"id":10,"v":10}`, `{"id":11,"v":11}`)
	env.Load()
	wantVerdict(t, env, "different", "--strict")
	env.Set("batch.max_records", 1)
	wantVerdict(t, env, "different", "--strict")
	// The records that made the rows lie before this range.
	wantVerdict(t, env, "unmatched different", "--from", "10")
	wantVerdict(t, env, "unmatched! different", "--from", "10", "--strict")

	env.Exec("update t set v = 50 where id = 2")
	unmatched := wantVerdict(t, env, "unmatched! different").Routes[0].Unmatched
	if f := unmatched.Listed[0]; fmt.Sprint(unmatched.Count, f.Offset, f.Key, f.Columns) != "1 2 map[id:2] [v]" {
		t.Errorf("unmatched: %+v", unmatched)
	}
	wantVerdict(t, env, "", "--ignore", "v")

	env.Exec("update t set v = 50")
	env.Run("verify").WantStatus(1).WantStderr("12 rows matching no record", "--ignore v")
	removeRecords(t, env, 1)
	wantVerdict(t, env, "unmatched! different removed")
}

func TestRowIsMatchedByAnySpellingAndAnyRoute(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: "create table t(id numeric primary key, v int)", Route: []string{"name: main"}})
	other := env.NewTopic(1)
	env.AddRoute(other, "t", "name: other")
	env.Produce(`{"id":1.0,"v":1}`, `{"id":1.00,"v":2}`)
	env.Load()
	env.ProduceTo(other, 0, `{"id":1,"v":3}`, `{"id":2,"v":2}`)
	env.Load()
	env.Set("batch.max_records", 1)
	wantVerdict(t, env, "different different", "--strict")
	wantVerdict(t, env, "unmatched", "--route", "other")
}

func TestCompactionMayHaveTakenARowsRecord(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 0)
	producer := env.NewClient(kgo.TransactionalID(testservers.Name(t))) // its marker leaves a gap, as compaction does
	records := harness.Records(env.Topic, 0, repairRecords(0, 3)...)
	mustPass(t, producer.BeginTransaction())
	mustPass(t, producer.ProduceSync(t.Context(), records...).FirstErr())
	mustPass(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	env.Load()
	env.Exec("update t set v = 50 where id = 2")
	wantVerdict(t, env, "unmatched!")
	_, err := env.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, env.Topic)
	mustPass(t, err)
	wantVerdict(t, env, "unmatched")
}

func TestVerdictOnLag(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 10)
	env.Produce(repairRecords(10, 12)...)
	wantVerdict(t, env, "unread")
	env.ProduceRecords(&kgo.Record{Value: []byte(`{"id":12}`), Timestamp: time.Now().Add(-time.Hour)})
	wantVerdict(t, env, "unread!")
	wantVerdict(t, env, "unread", "--max-lag", "1d")
	env.Produce(repairRecords(13, 100)...)
	env.Run("verify", "--max-lag", "1d").WantStatus(1).WantStderr("most of it is not loaded", "90 offsets of 100")
}

func TestLossFailsVerifyUntilItIsAcknowledged(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 3)
	other := env.NewTopic(1)
	env.AddRoute(other, "t", "name: other")
	env.Produce(repairRecords(3, 10)...)
	removeRecords(t, env, 6)
	env.Run("verify").WantStatus(1).WantStderr("removed offsets 3 to 5 before the group read them")
	catchUp(env).WantStatus(1)
	report := wantVerdict(t, env, "loss! removed")
	if len(report.Losses) != 1 || report.Losses[0].From != 3 || report.Losses[0].To != 6 {
		t.Errorf("losses: %+v", report.Losses)
	}
	wantVerdict(t, env, "", "--topic", other)
	env.Run("losses", "ack", "--yes").WantStatus(0)
	wantVerdict(t, env, "removed")
}
