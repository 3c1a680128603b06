package e2e

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// runReport is what the tests read of `run --json`.
type runReport struct {
	OK     bool
	Error  string
	Routes []struct {
		Table                          string
		Inserted, Duplicates, Rejected int
	}
	DeadLetters int `json:"dead_letters"`
	Losses      []lossReport
}

type lossReport struct {
	Table    string
	From, To int
	Cause    string
}

func catchUp(env *harness.Env, args ...string) harness.Result {
	return env.Start(append([]string{"--until-caught-up"}, args...)...).Wait()
}

func TestARunThatIsCutShortFails(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 3)...)
	release := env.Hold("insert into t values (1, 'in the way')")
	env.Set("postgres.timeout", "2s")
	if report := stdoutJSON[runReport](t, catchUp(env, "--timeout", "1s", "--json").WantStatus(1).WantStderr("--timeout")); report.OK {
		t.Errorf("report: %+v", report)
	}
	member := env.Start("--until-caught-up")
	member.WaitLog("assigned")
	member.Signal(syscall.SIGTERM)
	member.Wait().WantStatus(1).WantStderr("interrupted before the group had caught up")

	release()
	env.Load("--timeout", "1m")
	wantNumberedRows(t, env, 3)
	env.Run("run", "--strict").WantStatus(2).WantStderr("needs --until-caught-up")
}

func TestStrictFailsForAsLongAsThereAreDeadLetters(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(`{"id":1}`, `{"id":1}`, `{"id":"x"}`)
	report := stdoutJSON[runReport](t, env.Load("--json"))
	if got := fmt.Sprint(report); got != "{true  [{public.t 1 1 1}] 1 []}" {
		t.Errorf("report: %s", got)
	}
	catchUp(env, "--strict").WantStatus(1).WantStderr("1 dead letter")
	env.Run("dead-letters", "purge", "--yes").WantStatus(0)
	env.Load("--strict")
}

func TestALossFailsEveryCommandUntilItIsAcknowledged(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 2)...)
	env.Load()
	env.Produce(numberedRecords(2, 8)...)
	removeRecords(t, env, 5)
	for range 2 {
		if report := stdoutJSON[runReport](t, catchUp(env, "--json").WantStatus(1)); fmt.Sprint(report.Losses) != "[{public.t 2 5 retention}]" {
			t.Errorf("report: %+v", report)
		}
	}
	env.WantRows(idList, "0 1 5 6 7")
	env.Run("status").WantStatus(0).WantStdout("Lost", "2 to 4")
	env.Run("losses", "ack").WantStatus(2).WantStderr("--yes")
	env.Run("losses", "ack", "--yes").WantStatus(0).WantStdout("2 to 4")

	env.Load()
	env.Run("losses", "list").WantStatus(0).WantStdout("No open losses")
	env.Run("losses", "list", "--all").WantStatus(0).WantStdout("acknowledged")

	t.Log("a route that is added has lost nothing")
	env.Exec("create table added(id int primary key)")
	env.AddRoute(env.Topic, "added")
	env.Load()
	env.WantRows("select count(*) from added", "3")
}

func TestUnreadRecordsOfADeletedTopicAreALoss(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Kafka: testservers.NewKafka(t, testservers.KafkaOptions{})})
	env.Produce(numberedRecords(0, 2)...)
	env.Load()
	env.Produce(numberedRecords(2, 5)...)
	away := env.Kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.KafkaStorageError, Count: -1})
	env.Start()
	mustPass(t, away.Wait(t.Context(), 1))
	recreateTopic(t, env, 1)
	away.Remove()
	env.WaitRows("select from_offset, to_offset, cause from oncesink.losses", "2|5|topic_deleted")
}

func TestATopicThatIsDeletedForGoodLeavesItsLossBehind(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 3)...)
	env.Load()
	env.Produce(numberedRecords(3, 9)...)
	env.Hold("insert into t values (3, 'in the way')")
	member := env.Start()
	env.WaitBlocked()
	_, err := env.Admin.DeleteTopic(t.Context(), env.Topic)
	mustPass(t, err)
	member.Stop()
	env.WantRows("select from_offset, to_offset, cause from oncesink.losses", "3|9|topic_deleted")
}

func TestRetentionTakesNothingFromATableThatIsBeingReadAgain(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 8)...)
	env.Load()
	env.Run("reset", "--to", "earliest", "--yes").WantStatus(0)
	removeRecords(t, env, 3)
	env.Load()
	wantNumberedRows(t, env, 8)
}

func TestAPatternThatMatchesNoTopicFailsAfterTheRestIsLoaded(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Produce(numberedRecords(0, 3)...)
	env.Routes = append(env.Routes, []string{"name: none", "topic_pattern: ^no-" + env.Topic, "table: t"})
	catchUp(env).WantStatus(1).WantStderr("route none: no topic matches")
	wantNumberedRows(t, env, 3)
	env.Routes = env.Routes[1:]
	catchUp(env).WantStatus(1).WantStderr("no topic matches")
}

func TestARefusalEndsARunThatIsToCatchUp(t *testing.T) {
	t.Parallel()
	deny := func(err *kerr.Error, keys ...kmsg.Key) func(*testing.T, *harness.Env) {
		return func(_ *testing.T, env *harness.Env) {
			env.Kafka.Fake.Fault(kfake.Fault{Keys: keys, Err: err, Count: -1})
		}
	}
	for want, refuse := range map[string]func(*testing.T, *harness.Env){
		"denies access to the group": deny(kerr.GroupAuthorizationFailed, kmsg.JoinGroup, kmsg.ConsumerGroupHeartbeat),
		"denies access to a topic":   deny(kerr.TopicAuthorizationFailed, kmsg.Fetch),
		"it does not exist": func(_ *testing.T, env *harness.Env) {
			env.Routes[0] = append(env.Routes[0], "outcomes: {topic: nowhere}")
		},
		"check schema_registry.username": func(t *testing.T, env *harness.Env) {
			startRegistry(t, env).Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
				w.WriteHeader(http.StatusUnauthorized)
				return true
			})
			env.Routes[0] = append(env.Routes[0], "format: avro")
			env.Produce(confluentFrame(1, "\x00"))
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: numberedTable, Kafka: testservers.NewKafka(t, testservers.KafkaOptions{})})
			env.Produce(numberedRecords(0, 1)...)
			refuse(t, env)
			catchUp(env, "--json").WantStatus(1).WantStdout(want)
		})
	}
}
