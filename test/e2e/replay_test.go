package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

const replayCheckpoints = "select count(*) from oncesink.checkpoints where consumer_group like '%/replay/%'"

func TestReplayRestoresWhatItsDryRunPredicts(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 10)
	env.Produce(`{"id":1,"v":99}`, `{"id":20,"v":-1}`, `not json`)
	env.ProduceRecords(&kgo.Record{Key: []byte("tombstone")})
	env.Load()
	env.Exec("delete from t where id < 3")
	want := repairCounts{Restored: 3, AlreadyThere: 8, Rejected: 2, Skipped: 1}

	const lastWrites = `select xmin from t union all select xmin from oncesink.checkpoints union all select xmin from oncesink.dead_letters`
	before := env.Rows(lastWrites)
	wantRepaired(t, env.Run("replay", "--from", "earliest", "--dry-run", "--json"), want)
	env.WantRows(lastWrites, before...)

	wantRepaired(t, env.Run("replay", "--from", "earliest", "--json"), want)
	env.WantRows("select * from t where id < 3 order by id", "0|0", "1|1", "2|2")
	env.WantRows("select count(*) from oncesink.dead_letters", "2")
	env.WantRows(replayCheckpoints, "0")

	env.Exec("delete from t where id = 0")
	env.Run("replay", "--from", "earliest").WantStatus(0).WantStdout("1 restored, 10 already there, 2 rejected")
}

func TestReplayReadsOnlyTheChosenRange(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: repairTable + "; create table u(like t including all)", Partitions: 2, Route: []string{"name: main"}})
	env.AddRoute(env.Topic, "u", "name: copy")
	now := time.Now()
	for id, value := range repairRecords(0, 10) {
		age := time.Duration(5-id%5)*time.Hour - 30*time.Minute
		env.ProduceRecords(&kgo.Record{Partition: int32(id / 5), Value: []byte(value), Timestamp: now.Add(-age)})
	}
	env.Load()
	threeHoursAgo := now.Add(-3 * time.Hour).In(time.FixedZone("", 2*3600)).Format("2006-01-02 15:04 -07:00")
	for want, args := range map[string][]string{
		"{1,2,6,7}|{1,2,6,7}": {"--from", "1", "--to", "3", "--topic", env.Topic},
		"{3,4,8,9}|{}":        {"--from", "2h", "--route", "main"},
		"{}|{7,8}":            {"--from", threeHoursAgo, "--to", "1 hour ago", "--route", "copy", "--partition", "1"},
		"{}|{}":               {"--from", "5m"},
	} {
		env.Exec("truncate t, u")
		env.Run(append([]string{"replay"}, args...)...).WantStatus(0)
		env.WantRows("select array(select id from t order by id), array(select id from u order by id)", want)
	}
}

func TestTimesChooseRecordsWhereverTheyLie(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: repairTable})
	noon := time.Now().UTC().Truncate(time.Hour).Add(-24 * time.Hour)
	for id, minutes := range []int{-90, 0, 600, 10, -30, 60, 59, 600, 20} {
		at := noon.Add(time.Duration(minutes) * time.Minute)
		env.ProduceRecords(&kgo.Record{Value: []byte(repairRecords(id, id+1)[0]), Timestamp: at})
	}
	env.Load()
	env.Exec("truncate t")
	hour := func(args ...string) harness.Result {
		return env.Run(append(args, "--from", noon.Format(time.RFC3339), "--to", noon.Add(time.Hour).Format(time.RFC3339))...)
	}
	hour("verify").WantStatus(1).WantStdout("4 rows missing", "Left out: 4 records among them")
	wantRepaired(t, hour("replay", "--dry-run", "--json"), repairCounts{Restored: 4})
	env.Set("batch.max_records", 1)
	wantRepaired(t, hour("replay", "--json"), repairCounts{Restored: 4})
	env.WantRows("select id from t order by id", "1", "3", "6", "8")
	hour("verify").WantStatus(0).WantStdout("Nothing is missing: 4 records checked")
	wantRepaired(t, env.Run("replay", "--from", "1960-01-01", "--json"), repairCounts{Restored: 5, AlreadyThere: 4})
}

func TestResumedReplayCountsItsTimesFromItsFirstRun(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 100)
	env.Exec("truncate t")
	replay := env.Command("replay", "--from", "1h", "--rate", "10")
	env.WaitRows("select id from t where id = 1", "1")
	replay.Signal(syscall.SIGINT)
	first := replay.Wait().WantStatus(1)
	time.Sleep(time.Second) // the range is printed to the second
	_, from, _ := strings.Cut(strings.SplitN(first.Stdout, "\n", 2)[0], ", from ")
	env.Run("replay", "--from", "1h").WantStatus(0).WantStdout("Resumed", ", from "+from+"\n")
	env.WantRows("select count(*) from t", "100")
}

func TestReplayFailsWhenItCannotDoWhatWasAsked(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 100)
	env.Exec("truncate t")
	removeRecords(t, env, 4)
	env.Run("replay", "--from", "2", "--to", "6").WantStatus(1).WantStdout("2 restored").WantStderr("retention has removed 2 offsets")
	env.Run("replay", "--from", "1h", "--dry-run").WantStatus(1).WantStderr("may have been in it")

	replay := env.Command("replay", "--from", "earliest", "--rate", "10")
	env.WaitRows("select id from t where id = 6", "6")
	replay.Kill()
	removeRecords(t, env, 90)
	env.Run("replay", "--from", "earliest").WantStatus(1).WantStdout("10 restored").WantStderr("before the replay reached them")
	env.Run("replay", "--from", "earliest").WantStatus(0)

	env.Exec("truncate t; alter table t add check (v < 0)")
	env.Run("replay", "--from", "earliest").WantStatus(1).WantStderr("rejects most records (10 of 10)")
}

func TestReplayStopsAtTheGroupsCheckpoint(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 5)
	env.Produce(repairRecords(5, 8)...)
	env.Exec("truncate t")
	env.Run("replay", "--from", "earliest", "--to", "latest").WantStatus(0).WantStdout("5 restored", "3 offsets past the live group's checkpoint")
	env.WantRows("select next_offset from oncesink.checkpoints", "5")
	if got := env.Committed(env.Topic, 0); got != 5 {
		t.Errorf("the group's offset moved to %d", got)
	}

	env.Exec("drop schema oncesink cascade; truncate t")
	env.Run("replay", "--from", "earliest").WantStatus(0).WantStdout("5 restored")

	env.Set("kafka.group", testservers.Name(t)+"new")
	env.Run("replay", "--from", "earliest").WantStatus(0).WantStdout("3 restored", "The group has no checkpoint")
}

func TestReplayRunsBesideTheLiveGroup(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 200)
	env.Exec("delete from t where id % 2 = 0")
	member := env.Start()
	replay := env.Command("replay", "--from", "earliest", "--rate", "200", "--json")
	env.WaitRows("select id from t where id = 0", "0")
	env.Produce(repairRecords(200, 300)...)
	wantRepaired(t, replay.Wait(), repairCounts{Restored: 100, AlreadyThere: 100})
	env.WaitCommitted()
	member.Stop()
	env.WantRows("select count(*) from t", "300")
	if lines := member.Lines("checkpoint"); len(lines) > 0 {
		t.Errorf("the replay disturbed the member: %s", lines)
	}
}

func TestReplayKeepsToItsRate(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 150)
	began := time.Now()
	env.Run("replay", "--from", "earliest", "--rate", "100").WantStatus(0).WantStdout("150 already there")
	if took := time.Since(began); took < 1400*time.Millisecond {
		t.Errorf("150 records at 100 a second took only %s", took)
	}
}

func TestInterruptedReplayResumes(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			env := repairLoaded(t, 1000)
			interrupt := func() (restored int) {
				env.Exec("truncate t")
				replay := env.Command("replay", "--from", "1h", "--rate", "10")
				env.WaitRows("select id from t where id = 1", "1")
				replay.Signal(signal)
				if result := replay.Wait(); signal == syscall.SIGINT {
					result.WantStatus(1).WantStderr("run the same command again to resume").WantStdout("restored")
				}
				// The lock waits for a transaction that the process left behind.
				env.Exec("begin; lock t; commit")
				return env.Int("select count(*) from t")
			}

			restored := interrupt()
			wantRepaired(t, env.Run("replay", "--from", "0", "--to", "1", "--json"), repairCounts{AlreadyThere: 1})
			result := env.Run("replay", "--from", "1h", "--json").WantStdout(`"resumed": true`)
			wantRepaired(t, result, repairCounts{Restored: 1000 - restored})
			env.WantRows(replayCheckpoints, "0")

			restored = interrupt()
			args := []string{"replay", "--from", "1h", "--json", "--restart"}
			if signal == syscall.SIGKILL { // age does what --restart does
				env.Exec("update oncesink.checkpoints set updated_at = now() - interval '25 hours'")
				args = args[:4]
			}
			wantRepaired(t, env.Run(args...), repairCounts{Restored: 1000 - restored, AlreadyThere: restored})
			env.WantRows("select next_offset from oncesink.checkpoints", "1000")
		})
	}
}

func TestReplayAndVerifySurviveAnOutage(t *testing.T) {
	t.Parallel()
	env := repairLoaded(t, 300)
	env.Exec("truncate t")
	env.Set("batch.max_records", 20)
	proxy := proxyTo(t, env.DatabaseURL)
	env.Set("postgres.url", proxy.URL(env.DatabaseURL))
	through := func(pattern string, args ...string) harness.Result {
		cut := proxy.CutBefore(pattern)
		p := env.Command(append(args, "--rate", "200")...)
		p.WaitLog("trying again")
		<-cut
		proxy.Refuse()
		proxy.Cut()
		time.AfterFunc(500*time.Millisecond, proxy.Resume)
		return p.Wait().WantStatus(0)
	}
	through("update oncesink.checkpoints", "replay", "--from", "earliest")
	env.WantRows("select count(*) from t", "300")
	through("savepoint good", "verify").WantStdout("Nothing is missing: 300 records checked")
}

func TestReplayOfOneRouteRespectsItsKeySpace(t *testing.T) {
	t.Parallel()
	shared := []string{"key: [id]", "unique_by: ledger", "key_space: ids"}
	env := harness.New(t, harness.Options{
		SQL:   "create table t(id int primary key, v int); create table u(like t including all); insert into u values (1, 1)",
		Route: append([]string{"name: main"}, shared...),
	})
	env.AddRoute(env.NewTopic(1), "u", shared...)
	env.Produce(repairRecords(0, 3)...)
	want := repairCounts{Restored: 2, AlreadyThere: 1}
	wantRepaired(t, env.Run("replay", "--from", "earliest", "--route", "main", "--json", "--dry-run"), want)
	wantRepaired(t, env.Run("replay", "--from", "earliest", "--route", "main", "--json"), want)
	env.WantRows("select id from t order by id", "0", "2")
}
