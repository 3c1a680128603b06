package e2e

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

const (
	changedTable = "create table t(id int primary key, v text, _oncesink bytea)"
	changedRows  = "select id, v from t order by id"
)

// replayCounts is what the tests read of `replay --json`.
type replayCounts struct{ Restored, Updated, Deleted, Rejected int }

// keyed makes a record whose Kafka key has an id. With no value, it is a tombstone.
func keyed(id int, fields string) *kgo.Record {
	record := &kgo.Record{Key: fmt.Appendf(nil, `{"id":%d}`, id)}
	if fields != "" {
		record.Value = fmt.Appendf(nil, `{"id":%d,%s}`, id, fields)
	}
	return record
}

func deleteOf(id int) *kgo.Record { return keyed(id, "") }

// wantReplay runs a dry run, which must write nothing, and then the replay that it foretold.
func wantReplay(t *testing.T, env *harness.Env, want replayCounts) {
	t.Helper()
	const everything = "select t::text from t order by id"
	before := env.Rows(everything)
	if got := stdoutJSON[replayCounts](t, env.Run("replay", "--from", "earliest", "--json", "--dry-run").WantStatus(0)); got != want {
		t.Errorf("the dry run counted %+v, want %+v", got, want)
	}
	env.WantRows(everything, before...)
	if got := stdoutJSON[replayCounts](t, env.Run("replay", "--from", "earliest", "--json").WantStatus(0)); got != want {
		t.Errorf("the replay counted %+v, want %+v", got, want)
	}
}

func TestVerifyFindsAndReplayMendsEachKindOfDamageToLastRecords(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		damage, kind, says string
		mends              replayCounts
	}{
		"missing": {"delete from t where id = 3", "missing", "1 row missing", replayCounts{Restored: 1}},
		"behind": {
			"update t set (v, _oncesink) = (select v, _oncesink from backup where id = 1) where id = 1",
			"behind", "1 record newer than the stored row", replayCounts{Updated: 1},
		},
		"different": {"update t set v = 'edited' where id = 1", "different", "1 row unlike the last record", replayCounts{Updated: 1}},
		"unpositioned": {
			"update t set (v, _oncesink) = ('old', null) where id = 1",
			"behind", "2 records newer than the stored row", replayCounts{Updated: 2},
		},
		"put back": {"insert into t values (2, 'by hand')", "undeleted", "1 delete whose row is still there", replayCounts{Deleted: 1}},
		"undeleted": {
			"insert into t select * from backup where id = 2",
			"undeleted", "1 delete whose row is still there", replayCounts{Deleted: 1},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: changedTable, Route: []string{"keep: last"}})
			env.ProduceRecords(keyed(1, `"v":"old"`), keyed(2, `"v":"old"`), keyed(3, `"v":"only"`))
			env.Load()
			env.Exec("create table backup as table t")
			env.ProduceRecords(keyed(1, `"v":"new"`), deleteOf(2), deleteOf(4))
			env.Load()

			env.Exec(c.damage)
			env.Run("verify").WantStatus(1).WantStderr(c.says)
			verdict := stdoutJSON[struct{ Verdict []struct{ Kind string } }](t, env.Run("verify", "--json").WantStatus(1)).Verdict
			if len(verdict) != 1 || verdict[0].Kind != c.kind {
				t.Errorf("verdict %v, want only %s", verdict, c.kind)
			}
			wantReplay(t, env, c.mends)
			env.WantRows(changedRows, "1|new", "3|only")
			env.Run("verify", "--strict").WantStatus(0)
		})
	}
}

func TestReplayRebuildsATableOfPatchesAndDeletes(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{
		SQL: "create table t(id int primary key, v text not null, w text, _oncesink bytea)", Route: []string{"keep: last"},
	})
	env.ProduceRecords(keyed(1, `"v":"a"`), keyed(1, `"w":"b"`), keyed(2, `"v":"a"`), deleteOf(2), keyed(3, `"v":"a","w":"a"`), deleteOf(3),
		keyed(3, `"v":"again"`))
	env.Load()
	env.Exec("truncate t")
	env.Run("verify").WantStatus(1).WantStdout("2 rows missing")
	env.Run("replay", "--from", "earliest").WantStatus(0)
	env.WantRows("select id, v, w from t order by id", "1|a|b", "3|again|NULL")
	env.Run("verify", "--strict").WantStatus(0)
	wantReplay(t, env, replayCounts{})
}

func TestReplayFillsANewColumnFromLastRecords(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: changedTable, Route: []string{"keep: last"}})
	env.ProduceRecords(keyed(1, `"v":"a","w":1`), keyed(2, `"v":"a","w":1`), keyed(1, `"v":"b","w":2`), deleteOf(2), keyed(3, `"v":"c"`))
	env.Load()
	env.Exec("alter table t add w int")
	env.Run("verify").WantStatus(1).WantStderr("--ignore w")
	env.Run("verify", "--ignore", "w").WantStatus(0)
	wantReplay(t, env, replayCounts{Updated: 1})
	env.WantRows("select id, v, w from t order by id", "1|b|2", "3|c|NULL")
	env.Run("verify").WantStatus(0)
}

func TestVerifyAndReplayKnowSoftDeletesAndVersions(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{
		SQL:   "create table t(id int primary key, rev int, gone timestamptz, _oncesink bytea)",
		Route: []string{"keep: last", "version: [rev]", "soft_delete: gone"},
	})
	env.ProduceRecords(keyed(1, `"rev":2`), keyed(1, `"rev":1`), keyed(2, `"rev":1`), deleteOf(2), deleteOf(3))
	env.Load()
	env.Run("verify", "--strict").WantStatus(0)
	env.Exec("update t set gone = case id when 1 then now() end")
	env.Run("verify").WantStatus(1).WantStderr("2 rows unlike")
	wantReplay(t, env, replayCounts{Updated: 2})
	env.WantRows("select id, rev, gone is not null from t order by id", "1|2|f", "2|1|t")
	env.Run("verify", "--strict").WantStatus(0)
}

func TestARetriedLetterNeverOverwritesANewerChange(t *testing.T) {
	t.Parallel()
	for absent, left := range map[string][]string{"reset": nil, "keep": {"0|overtaken", "1|overtaken"}} {
		t.Run(absent, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{
				SQL:   changedTable + "; alter table t add constraint no_bad check (v <> 'bad')",
				Route: []string{"keep: last", "absent: " + absent},
			})
			env.ProduceRecords(keyed(1, `"v":"bad"`), keyed(2, `"v":"bad"`), keyed(3, `"v":"old"`), keyed(3, `"v":"bad"`))
			env.Load()
			env.ProduceRecords(keyed(1, `"v":"new"`), deleteOf(2))
			env.Load()
			env.WantRows(letterCount, "3")
			env.WantRows(changedRows, "1|new", "3|old")
			env.Run("verify").WantStatus(0)

			env.Exec("alter table t drop constraint no_bad")
			env.Run("dead-letters", "retry")
			env.WantRows(changedRows, "1|new", "3|bad")
			env.WantRows("select kafka_offset, code from oncesink.dead_letters order by 1", left...)
			env.Run("verify").WantStatus(0)
		})
	}
}

func TestAChangeThatASecondUniqueIndexRefusedHealsByItself(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: changedTable + "; create unique index on t(v)", Route: []string{"keep: last", "key: [id]"}})
	member := env.Serve()
	env.ProduceRecords(keyed(1, `"v":"a"`), keyed(2, `"v":"b"`), keyed(3, `"v":"c"`), keyed(4, `"v":"a"`), keyed(2, `"v":"c"`))
	env.WaitRows("select kafka_offset, code from oncesink.dead_letters order by 1", "3|23505", "4|23505")
	env.ProduceRecords(deleteOf(1), keyed(3, `"v":"d"`))
	env.WaitRows(changedRows, "2|c", "3|d", "4|a")
	member.WaitMetric(2, "oncesink_dead_letters_healed_total")
	member.Stop()
	wantNothingRejected(t, env)
}

func TestADeleteThatAForeignKeyRefusedHealsByItself(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: changedTable + "; create table child(id int references t)", Route: []string{"keep: last"}})
	env.ProduceRecords(keyed(1, `"v":"a"`), keyed(2, `"v":"a"`))
	env.Load()
	env.Exec("insert into child values (1), (2)")
	env.ProduceRecords(deleteOf(1), deleteOf(2))
	env.Load()
	env.ProduceRecords(keyed(2, `"v":"back"`))
	env.Load()
	env.WantRows("select kafka_offset, code from oncesink.dead_letters where kafka_offset = 2", "2|23503")
	env.Run("verify").WantStatus(0)
	env.Exec("delete from child")
	env.Load("--strict")
	env.WantRows(changedRows, "2|back")
	wantNothingRejected(t, env)
}

func TestCheckPreviewsChangesAndGivesFixesThatWork(t *testing.T) {
	t.Parallel()
	role := testservers.Name(t)
	env := harness.New(t, harness.Options{Route: []string{"keep: last"}, SQL: fmt.Sprintf(`create role %q login password 'secret';
		create table t(id int primary key, v text not null, w int check (w > 0)); grant select, insert on t to %[1]q`, role)})
	address, err := url.Parse(env.DatabaseURL)
	mustPass(t, err)
	address.User = url.UserPassword(role, "secret")
	env.Set("postgres.url", address.String())
	env.ProduceRecords(keyed(1, `"v":"a"`), keyed(1, `"v":"b"`), keyed(1, `"w":1`), keyed(2, `"v":"a"`), deleteOf(2),
		keyed(3, `"v":"a","w":-1`))

	const addColumn = "ALTER TABLE public.t ADD COLUMN _oncesink bytea;"
	env.Run("check").WantStatus(1).WantStdout("the role lacks UPDATE, DELETE on public.t", addColumn)
	env.Exec(addColumn + env.Run("check", "--schema-sql").WantStatus(0).Stdout)
	env.Exec(fmt.Sprintf("revoke delete on oncesink.deleted_keys from %q", role))
	for _, f := range stdoutJSON[checkReport](t, env.Run("check", "--json").WantStatus(1).WantStdout("oncesink.deleted_keys")).Findings {
		if strings.HasPrefix(f.Fix, "GRANT") {
			env.Exec(f.Fix)
		}
	}
	checked := env.Run("check").WantStatus(0).WantStdout("6 sample records would give 2 rows, 2 updates and 1 delete", "t_w_check")
	if strings.Contains(checked.Stdout, "_oncesink") {
		t.Errorf("the preview shows the position:\n%s", checked.Stdout)
	}
	env.WantRows(changedRows)
	env.Load()
	env.WantRows("select id, v, w, ("+letterCount+") from t", "1|b|1|1")
	env.Run("verify").WantStatus(0)
}

func TestCheckWarnsWhereNoRecordCouldMakeARow(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{
		SQL: "create table t(id int primary key, v text not null, _oncesink bytea)", Route: []string{"keep: last"},
	})
	env.ProduceRecords(keyed(1, `"value":"a"`))
	env.Run("check").WantStatus(0).WantStdout("no record of the sample could make a row", "column v")
	env.ProduceRecords(keyed(2, `"v":"a"`))
	if out := env.Run("check").WantStatus(0).Stdout; strings.Contains(out, "could make a row") {
		t.Error(out)
	}
}

func TestRunPrintsHowToAddThePositionColumn(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Route: []string{"keep: last"}})
	env.Run("run").WantStatus(2).WantStderr("ALTER TABLE public.t ADD COLUMN _oncesink bytea;")
}

func TestABadDeleteWhenIsAnErrorInTheConfiguration(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: changedTable, Route: []string{"keep: last", ""}})
	// A table that the group has loaded is otherwise only held, while another route works.
	env.Exec("create table u (like t including all)")
	env.AddRoute(env.Topic, "u")
	env.ProduceRecords(keyed(1, `"v":"a"`))
	env.Load()
	for _, expression := range []string{"value.v ==", "valu.v == 'gone'", "1 + 1"} {
		env.Routes[0][3] = fmt.Sprintf("delete_when: %q", expression)
		for _, command := range []string{"run", "check"} {
			env.Run(command).WantStatus(2).WantStderr("delete_when")
		}
	}
}

func TestOutcomesAndMetricsTellUpdatesDeletesAndStaleChanges(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{
		SQL: "create table t(id int primary key, rev int, _oncesink bytea)", Route: []string{"keep: last", "version: [rev]"},
	})
	answers := answerTo(env, env.NewTopic(1))
	member := env.Serve()
	for _, record := range []*kgo.Record{keyed(1, `"rev":1`), keyed(1, `"rev":3`), keyed(1, `"rev":2`), deleteOf(1)} {
		env.ProduceRecords(record)
		env.WaitCommitted()
	}
	// These share a batch.
	env.ProduceRecords(keyed(2, `"rev":1`), keyed(2, `"rev":3`), keyed(2, `"rev":2`), deleteOf(2))
	for _, outcome := range []string{"inserted", "updated", "stale", "deleted"} {
		member.WaitMetric(2, "oncesink_records_total", `outcome="`+outcome+`"`)
	}
	env.WaitCommitted()
	member.Stop()

	outcomes := wantOutcomes(t, env, answers,
		"0 inserted", "1 updated", "2 stale", "3 deleted", "4 inserted", "5 updated", "6 stale", "7 deleted")
	var got []string
	for _, o := range outcomes {
		got = append(got, strings.TrimSpace(fmt.Sprintf("%s %s", o.Key, o.Row)))
	}
	want := []string{
		`{"id":1} {"id":1,"rev":1}`, `{"id":1} {"id":1,"rev":3}`, `{"id":1} {"id":1,"rev":3}`, `{"id":1}`,
		`{"id":2}`, `{"id":2}`, `{"id":2}`, `{"id":2}`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("keys and rows:\n got %q\nwant %q", got, want)
	}
}

func TestInitFollowsACompactedTopic(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]string{"fields": `{"id":%d}`, "plain": "%d"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{})
			env.Topic, env.Routes = testservers.Name(t), nil
			mustPass(t, env.Kafka.CreateTopic(t.Context(), env.Topic, 1, map[string]*string{"cleanup.policy": new("compact")}))
			env.AddRoute(env.Topic, "t")
			for _, change := range []struct {
				id     int
				fields string
			}{{1, `"v":"a","w":1`}, {2, `"v":"a"`}, {3, `"v":"a"`}, {1, `"v":"b"`}, {2, ""}} {
				record := keyed(change.id, change.fields)
				record.Key = fmt.Appendf(nil, key, change.id)
				env.ProduceRecords(record)
			}
			initAndLoad(t, env)
			env.WantRows("select id, v, w from t order by id", "1|b|NULL", "3|a|NULL")
		})
	}
}

func TestRoutesToOneTableMustAgreeHoweverTheySpellIt(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: changedTable + "; alter table t add gone boolean", Route: []string{"keep: last"}})
	other := env.NewTopic(1)
	for setting, lines := range map[string][]string{
		"keep": nil, "version": {"keep: last", "version: [v]"}, "soft_delete": {"keep: last", "soft_delete: gone"},
	} {
		env.Routes = env.Routes[:1]
		env.AddRoute(other, "public.t", append(lines, "name: other")...)
		env.Run("run", "--until-caught-up").WantStatus(2).WantStderr(setting + " must be the same")
	}
	env.Run("check").WantStatus(1).WantStdout("must be the same")

	env.Exec("create schema elsewhere; create table elsewhere.t (like t including all)")
	env.Routes = env.Routes[:1]
	env.AddRoute(other, "public.t", "keep: last", "name: other")
	env.AddRoute(other, "elsewhere.t")
	env.Load()
}
