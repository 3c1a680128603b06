package e2e

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/internal/message"
	"oncesink/test/harness"
	"oncesink/test/testservers"
)

const devicesSQL = `create table t(n bigint generated always as identity, id text primary key, v text check (v <> 'bad'))`

// published returns all that a topic of one partition holds.
func published(t *testing.T, env *harness.Env, topic string) (records []*kgo.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ends, err := env.Admin.ListEndOffsets(ctx, topic)
	if err != nil {
		t.Fatal(err)
	}
	client := env.NewClient(kgo.ConsumeTopics(topic))
	for int64(len(records)) < ends[topic][0].Offset {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatal(err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

func outcomesIn(t *testing.T, env *harness.Env, topic string) []message.Outcome {
	t.Helper()
	records := published(t, env, topic)
	outcomes := make([]message.Outcome, len(records))
	for i, r := range records {
		if err := json.Unmarshal(r.Value, &outcomes[i]); err != nil {
			t.Fatal(err)
		}
	}
	return outcomes
}

// wantOutcomes compares a topic's messages, each as its offset, outcome and what else matters.
func wantOutcomes(t *testing.T, env *harness.Env, topic string, want ...string) []message.Outcome {
	t.Helper()
	outcomes := outcomesIn(t, env, topic)
	var got []string
	for _, o := range outcomes {
		got = append(got, strings.Join(slices.Concat([]string{fmt.Sprint(o.Source.Offset), o.Outcome}, o.Differs, strings.Fields(o.Column), o.Omitted), " "))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got outcomes %q, want %q", got, want)
	}
	return outcomes
}

// answerTo gives the first route an outcomes topic.
func answerTo(env *harness.Env, topic string, settings ...string) string {
	env.Routes[0] = append(env.Routes[0], "outcomes: {"+strings.Join(append(settings, "topic: "+topic), ", ")+"}")
	return topic
}

func headersOf(r *kgo.Record) string {
	var headers []string
	for _, h := range r.Headers {
		headers = append(headers, h.Key+"="+string(h.Value))
	}
	return strings.Join(headers, " ")
}

func TestOutcomesAnswerEachRecordAndARetryButNotAReplay(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: devicesSQL})
	answers, letters := answerTo(env, env.NewTopic(1), "headers: [Request-Id]"), env.NewTopic(1)
	env.Routes[0] = append(env.Routes[0], "dead_letter_topic: "+letters)
	records := harness.Records(env.Topic, 0, `{"id":"a","v":"x"}`, `{"id":"a","v":"y"}`, `{"id":"b","v":"bad"}`, `{"id":`)
	for i, r := range records {
		r.Key, r.Headers = []byte("k"), []kgo.RecordHeader{{Key: "request-id", Value: fmt.Append(nil, i)}, {Key: "other", Value: []byte("o")}}
	}
	env.ProduceRecords(records...)
	env.Load()
	want := []string{"0 inserted", "1 duplicate v", "2 rejected v", "3 rejected"}
	wantOutcomes(t, env, answers, want...)
	second := published(t, env, answers)[1]
	if got, want := fmt.Sprintf("%s %s %s", second.Key, headersOf(second), second.Value), fmt.Sprintf(`k request-id=1 {"outcome":"duplicate","table":"public.t","key":{"id":"a"},`+
		`"source":{"topic":%q,"partition":0,"offset":1},"equal":false,"differs":["v"],"row":{"n":%d,"id":"a","v":"x"}}`, env.Topic, env.Int("select n from t")); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	dead := published(t, env, letters)
	at := slices.IndexFunc(dead, func(r *kgo.Record) bool { return string(r.Value) == `{"id":"b","v":"bad"}` })
	if len(dead) != 2 || at < 0 || string(dead[at].Key) != "k" {
		t.Fatalf("dead letters: %v", dead)
	}
	for _, part := range []string{"request-id=2 other=o ", "oncesink.topic=" + env.Topic, "oncesink.offset=2", "oncesink.code=23514", "oncesink.reason=column v:"} {
		if !strings.Contains(headersOf(dead[at]), part) {
			t.Errorf("no %s in %s", part, headersOf(dead[at]))
		}
	}

	env.Exec("delete from t")
	env.Run("replay", "--from", "earliest").WantStatus(0)
	env.Exec("alter table t drop constraint t_v_check")
	env.Run("dead-letters", "retry")
	wantOutcomes(t, env, answers, append(want, "2 inserted", "3 rejected")...)
	env.WantRows("select id from t order by id", "a", "b")
	env.WantRows("select 1 from oncesink.outbox")
}

func TestOutcomesAreNotRepeatedWhenTheTopicIsReadAgainForANewTable(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: devicesSQL + "; create table added(id text primary key)"})
	answers := answerTo(env, env.NewTopic(1), "publish: not_inserted")
	env.Produce(`{"id":"a"}`, `{"id":"a"}`)
	env.Load()
	env.AddRoute(env.Topic, "added")
	env.Produce(`{"id":"a"}`)
	env.Load()
	env.WantRows("select id from added", "a")
	wantOutcomes(t, env, answers, "1 duplicate", "2 duplicate")
}

// refuseProduce makes the brokers fail every produce request, until the returned function is called.
func refuseProduce(kafka *testservers.Kafka) (accept func()) {
	var accepting atomic.Bool
	kafka.Fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		kafka.Fake.KeepControl()
		if accepting.Load() {
			return nil, nil, false
		}
		return nil, kerr.NetworkException, true
	})
	return func() { accepting.Store(true) }
}

func TestOutcomesSurviveAKillBetweenCommitAndPublish(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: devicesSQL, Kafka: testservers.NewKafka(t, testservers.KafkaOptions{})})
	env.Set("kafka.instance_id", "only") // so that the next member need not wait for this one's session
	answers := answerTo(env, env.NewTopic(1))
	env.Produce(`{"id":"a"}`, `{"id":"a"}`)
	accept := refuseProduce(env.Kafka)
	member := env.Start()
	env.WaitRows("select id from t", "a")
	member.Kill()
	env.WantRows("select count(*) from oncesink.outbox", "1")
	if committed := env.Committed(env.Topic, 0); committed > 0 {
		t.Errorf("offset %d was committed before its answer", committed)
	}
	accept()
	env.Produce(`{"id":"a"}`)
	env.Load()
	wantOutcomes(t, env, answers, "0 inserted", "1 duplicate", "2 duplicate")
	env.WantRows("select 1 from oncesink.outbox")
}

func TestOutcomesHoldTheRouteWhileKafkaTakesNone(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: devicesSQL, Kafka: testservers.NewKafka(t, testservers.KafkaOptions{})})
	env.Set("batch.max_records", 1)
	answers := answerTo(env, env.NewTopic(1))
	env.Produce(`{"id":"a"}`, `{"id":"b"}`, `{"id":"a"}`)
	accept := refuseProduce(env.Kafka)
	member := env.Start()
	member.WaitLog("holding", answers)
	env.WantRows("select id, (select count(*) from oncesink.outbox) from t", "a|1")
	accept()
	env.WaitCommitted()
	member.Stop()
	wantOutcomes(t, env, answers, "0 inserted", "1 inserted", "2 duplicate")
}

func TestOutcomesHoldTheRouteWhileTheirTopicIsMissing(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: devicesSQL})
	env.Set("batch.max_records", 1)
	answers := answerTo(env, testservers.Name(t))
	create := func() {
		if err := env.Kafka.CreateTopic(t.Context(), answers, 1, nil); err != nil {
			t.Fatal(err)
		}
	}
	env.Produce(`{"id":"a"}`, `{"id":"b"}`, `{"id":"c"}`)
	member := env.Start()
	member.WaitLog("holding", answers, "does not exist")
	env.WantRows("select id, (select count(*) from oncesink.outbox) from t", "a|1")
	create()
	env.WaitCommitted()
	wantOutcomes(t, env, answers, "0 inserted", "1 inserted", "2 inserted")

	if _, err := env.Admin.DeleteTopic(t.Context(), answers); err != nil {
		t.Fatal(err)
	}
	create()
	env.Produce(`{"id":"d"}`)
	env.WaitCommitted()
	member.Stop()
	wantOutcomes(t, env, answers, "3 inserted")
}

func TestOutcomesLeftByOthersArePublishedBeforeAMemberExits(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: devicesSQL})
	answerTo(env, testservers.Name(t))
	env.Produce(`{"id":"a"}`)
	member := env.Start()
	env.WaitRows("select id from t", "a")
	member.Stop().WantStderr("left in the outbox")

	// No partition's owner publishes these, and their topic has been corrected.
	env.Exec("update oncesink.outbox set kafka_partitions = '{9}'")
	env.Routes[0] = env.Routes[0][:len(env.Routes[0])-1]
	answers := answerTo(env, env.NewTopic(1))
	env.Load()
	wantOutcomes(t, env, answers, "0 inserted")
}

func TestOutcomesTooLargeForTheirTopicGoWithoutTheRow(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: devicesSQL + "; alter table t add check (id <> 'bad')"})
	answers, letters := answerTo(env, testservers.Name(t)), testservers.Name(t)
	env.Routes[0] = append(env.Routes[0], "dead_letter_topic: "+letters)
	if _, err := env.Admin.CreateTopics(t.Context(), 1, 1, map[string]*string{"max.message.bytes": kadm.StringPtr("2000")}, answers, letters); err != nil {
		t.Fatal(err)
	}
	record := func(id string, texts int) string {
		var noise strings.Builder
		for range texts {
			noise.WriteString(rand.Text())
		}
		return fmt.Sprintf(`{"id":%q,"v":%q}`, id, noise.String())
	}
	env.Produce(record("a", 30), record("b", 200), record("c", 30), record("d", 30), record("bad", 200))
	env.Load().WantStderr("too large")
	wantOutcomes(t, env, answers, "0 inserted", "1 inserted row", "2 inserted", "3 inserted", "4 rejected id")
	if dead := published(t, env, letters); len(dead) != 1 || dead[0].Value != nil || !strings.HasSuffix(headersOf(dead[0]), "oncesink.omitted=value") {
		t.Errorf("dead letters: %v", dead)
	}
}

// runExample runs an example's own files, and returns its answers.
func runExample(t *testing.T, name, requests, answers string, want ...string) []message.Outcome {
	t.Helper()
	dir := filepath.Join("..", "..", "examples", name)
	read := func(file string) string {
		text, err := os.ReadFile(filepath.Join(dir, file))
		if err != nil {
			t.Fatal(err)
		}
		return strings.TrimSpace(string(text))
	}
	env := harness.New(t, harness.Options{SQL: read("schema.sql"), Kafka: testservers.NewKafka(t, testservers.KafkaOptions{})})
	if _, err := env.Admin.CreateTopics(t.Context(), 1, 1, nil, requests, answers); err != nil {
		t.Fatal(err)
	}
	env.ProduceTo(requests, 0, strings.Split(read("records.jsonl"), "\n")...)
	harness.Start(t, harness.Command{
		Args:    []string{"run", "-c", "oncesink.yaml", "--until-caught-up", "--brokers", strings.Join(env.Kafka.Brokers, ","), "--listen", "127.0.0.1:0"},
		Environ: []string{"DATABASE_URL=" + env.DatabaseURL},
		Dir:     dir,
	}).Wait().WantStatus(0)
	return wantOutcomes(t, env, answers, want...)
}

func TestExampleDeviceRegistrationAnswersAlreadyRegistered(t *testing.T) {
	t.Parallel()
	got := runExample(t, "device-registration", "device-requests", "device-answers", "0 inserted", "1 duplicate", "2 duplicate owner", "3 rejected owner")
	if first := string(got[0].Row); !strings.Contains(first, "registered_at") || string(got[1].Row) != first || string(got[2].Row) != first || !*got[1].Equal {
		t.Errorf("rows %s, %s, %s", first, got[1].Row, got[2].Row)
	}
}

func TestExampleOrderMirrorKeepsTheNewestState(t *testing.T) {
	t.Parallel()
	got := runExample(t, "order-mirror", "order-states", "order-answers", "0 inserted", "1 updated", "2 stale", "3 inserted", "4 deleted", "5 stale")
	if want := `{"id":1,"revision":3,"status":"shipped","address":"1 Quay Street"}`; string(got[2].Row) != want || got[5].Row != nil {
		t.Errorf("rows %s and %s, want %s and none", got[2].Row, got[5].Row, want)
	}
}

func TestExampleDailySignInReturnsTheDaysFirst(t *testing.T) {
	t.Parallel()
	got := runExample(t, "daily-sign-in", "sign-ins", "sign-in-answers", "0 inserted", "1 duplicate signed_at", "2 inserted")
	if string(got[1].Row) != string(got[0].Row) || string(got[2].Key) != `{"user_id":7,"activity":"spring","day":"2026-03-02"}` {
		t.Errorf("rows %s and %s; next key %s", got[0].Row, got[1].Row, got[2].Key)
	}
}
