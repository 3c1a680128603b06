package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
)

func TestDeadLettersAreListedByFilter(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: repairTable + "; create table u(like t including all)", Route: []string{"name: main"}})
	other := env.NewTopic(1)
	env.AddRoute(other, "u", "name: other")
	env.Produce(`{"id":1,"v":-1}`, `{"id":2,"v":-2}`)
	env.ProduceRecords(&kgo.Record{Key: []byte{0xff, 0}, Value: []byte("private\x1b[2J"), Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("abc")}}})
	env.ProduceTo(other, 0, `{"id":3,"v":-3}`)
	env.Load()
	env.Exec("update oncesink.dead_letters set rejected_at = now() - interval '3 days' where route = 'main' and kafka_offset = 0")
	undecodable := env.Rows("select id from oncesink.dead_letters where code = 'decode'")[0]

	type list struct {
		Total   int
		Letters []struct{ ID int }
		Reasons []struct{ Count int }
	}
	for filter, want := range map[string]int{
		"": 4, "--route other": 1, "--topic " + env.Topic: 3, "--reason 23514": 3, "--reason POSITIVE": 3, "--reason decode": 1,
		"--reason %": 0, "--since 1d": 3, "--until 2d": 1, "--since 1d --route main --reason check": 1, "--id " + undecodable: 1,
	} {
		got := stdoutJSON[list](t, env.Run(strings.Fields("dead-letters list --json "+filter)...).WantStatus(0))
		if got.Total != want || len(got.Letters) != want {
			t.Errorf("%q gives %+v, want %d", filter, got, want)
		}
	}
	capped := stdoutJSON[list](t, env.Run("dead-letters", "list", "--json", "--limit", "1"))
	if capped.Total != 4 || len(capped.Letters) != 1 || len(capped.Reasons) != 3 || capped.Reasons[0].Count != 2 {
		t.Errorf("--limit 1 gives %+v", capped)
	}
	for _, format := range []string{"--json=true", "--json=false"} {
		if out := env.Run("dead-letters", "list", format).WantStdout("positive").Stdout; strings.Contains(out, "private") {
			t.Errorf("a payload was shown unasked: %s", out)
		}
	}
	env.Run("dead-letters", "list", "--payloads").WantStdout(`private\x1b[2J`, `\xff00`, "trace: abc")
	env.Run("dead-letters", "list", "--payloads", "--json").WantStdout(`"base64": "/wA="`, `"text": "private\u001b[2J"`)
}

func TestPurgeDeletesOnlyWhatWasChosenAndAgreed(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: repairTable + "; create table u(like t including all)", Route: []string{"name: main"}})
	env.Produce(`{"id":1,"v":-1}`, `not json`)
	env.Load()
	// Another configuration shares the database, and the route's name.
	env.Exec(`insert into oncesink.dead_letters (route, table_name, topic, topic_id, kafka_partition, kafka_offset, leader_epoch, kafka_timestamp_ms,
		value, headers, code, column_name, reason) select route, 'public.u', topic, topic_id, 0, 9, 0, 0, '{"id":9}', '{}', 'x', '', 'theirs'
		from oncesink.dead_letters limit 1`)
	const left = "select code from oncesink.dead_letters order by code"

	harness.Start(t, harness.Command{Args: []string{"dead-letters", "purge", "-c", env.ConfigFile()}, Stdin: strings.NewReader("y\n")}).
		Wait().WantStatus(2).WantStderr("give --yes to delete 2 dead letters")
	env.Run("dead-letters", "purge", "--yes", "--reason", "decode").WantStatus(0).WantStdout("Purged 1 dead letter.")
	env.WantRows(left, "23514", "x")
	env.Run("dead-letters", "purge", "--yes", "--json").WantStatus(0).WantStdout(`"purged": 1`)
	env.Run("dead-letters", "retry").WantStatus(0).WantStdout("No dead letters")
	env.Run("dead-letters", "list").WantStdout("--all adds 1 letter")
	env.WantRows(left, "x")
	env.Run("dead-letters", "purge", "--yes", "--all").WantStatus(0)
	env.WantRows(left)
}

func TestRetryAfterAFixStoresRowsInOffsetOrder(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: repairTable + "; alter table t add trace text", Route: []string{"name: main", "columns: {trace: header.trace}"}})
	env.ProduceRecords(&kgo.Record{Value: []byte(`{"id":1,"v":-1}`), Headers: []kgo.RecordHeader{{Key: "none"}, {Key: "trace", Value: []byte("abc")}}})
	env.Produce(`{"id":1,"v":-2}`, `{"id":2,"v":-200}`, `not json`)
	env.Load()
	ids := env.Rows("select id from oncesink.dead_letters where kafka_offset >= 2 order by kafka_offset")
	env.Set("kafka.brokers", nil)
	wantRejectedAgain(t, env.Run("dead-letters", "retry", "--json"), repairCounts{Rejected: 4})

	env.Exec("alter table t drop constraint positive, add constraint near check (v > -100)")
	env.Set("batch.max_bytes", "1KiB")
	wantRejectedAgain(t, env.Run("dead-letters", "retry", "--json"), repairCounts{Restored: 1, AlreadyThere: 1, Rejected: 2})
	env.WantRows("select * from t", "1|-1|abc")
	env.WantRows("select id from oncesink.dead_letters order by kafka_offset", ids...)
	env.WantRows("select kafka_offset from oncesink.dead_letters where reason like '%near%'", "2")

	env.Exec("alter table t rename to u; alter table u drop constraint near")
	env.Routes = nil
	env.AddRoute(env.Topic, "u", "name: main")
	wantRejectedAgain(t, env.Run("dead-letters", "retry", "--json"), repairCounts{Restored: 1, Rejected: 1})
	env.WantRows("select table_name, kafka_offset from oncesink.dead_letters", "public.u|3")
}

func TestRetryRemovesWhatTheRouteNowSkips(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: repairTable, Route: []string{"envelope: debezium"}})
	env.Produce(`{"op":"u","before":null,"after":{"id":1,"v":1},"source":{}}`)
	env.Load()
	env.Routes[0] = append(env.Routes[0], "skip: [update]")
	wantRepaired(t, env.Run("dead-letters", "retry", "--json"), repairCounts{Skipped: 1})
	env.WantRows("select count(*) from oncesink.dead_letters", "0")
}

func TestKillDuringRetryLosesNothing(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: repairTable + "; alter table t add constraint never check (false)"})
	env.Produce(repairRecords(0, 30)...)
	env.Load()
	env.Exec("alter table t drop constraint never")
	env.Set("batch.max_records", 10)

	// The second batch has written its rows, and waits to remove its letters.
	release := env.Hold("select from oncesink.dead_letters where kafka_offset = 15 for update")
	retry := env.Command("dead-letters", "retry")
	env.WaitBlocked()
	retry.Kill()
	release()
	const each = "select id from (select id from t union all select kafka_offset from oncesink.dead_letters) as kept order by id"
	if got := env.Rows(each); len(got) != 30 || len(slices.Compact(got)) != 30 {
		t.Fatalf("rows and letters together are %v", got)
	}
	wantRepaired(t, env.Run("dead-letters", "retry", "--json"), repairCounts{Restored: 20})
	env.WantRows("select (select count(*) from t), count(*) from oncesink.dead_letters", "30|0")
}
