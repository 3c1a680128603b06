package e2e

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// statusReport is what the tests read of `status --json`.
type statusReport struct {
	Group       struct{ Protocol string }
	Partitions  []partitionStatus
	DeadLetters []struct{ Count int } `json:"dead_letters"`
	Redis       *struct{}
	Errors      map[string]string
}

type partitionStatus struct {
	Owner      *struct{}
	Checkpoint *int64
	Lag        *int64   `json:"lag_records"`
	LagSeconds *float64 `json:"lag_seconds"`
}

func TestStatusFollowsOwnersAndLag(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"classic", "consumer"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: "create table t(id int primary key)"})
			env.Set("kafka.protocol", protocol)
			env.Produce(`{"id":1}`, `{"id":"x"}`)
			watch := env.Command("status", "--watch", "--json", "--interval", "200ms")
			await := func(what string, holds func(statusReport, partitionStatus) bool) {
				t.Helper()
				testservers.Eventually(t, what, func() bool {
					lines := strings.Split("\n"+watch.Stdout(), "\n")
					var s statusReport
					return json.Unmarshal([]byte(lines[len(lines)-2]), &s) == nil && len(s.Errors) == 0 && holds(s, s.Partitions[0])
				})
			}
			await("a group that has not begun", func(_ statusReport, p partitionStatus) bool { return p.Checkpoint == nil && *p.Lag == 2 })
			member := env.Start()
			await("an owner with no lag", func(s statusReport, p partitionStatus) bool {
				return p.Owner != nil && *p.Lag == 0 && s.Group.Protocol == protocol && len(s.DeadLetters) == 1 && s.Redis != nil
			})
			member.Stop()
			env.ProduceRecords(&kgo.Record{Value: []byte(`{"id":2}`), Timestamp: time.Now().Add(-time.Hour)})
			await("an hour of lag", func(_ statusReport, p partitionStatus) bool {
				return p.Owner == nil && *p.Checkpoint == 2 && *p.Lag == 1 && *p.LagSeconds >= 3600
			})
			watch.Stop()
		})
	}
}

func TestStatusShowsWhatTheOtherServersKnow(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: "create table t(id int primary key)"})
	env.Produce(`{"id":1}`, `{"id":"x"}`)
	env.Load()
	env.Produce(`{"id":2}`)
	down := testservers.NewProxy(t, env.Kafka.Brokers[0])
	down.Refuse()
	want := func(result harness.Result, line string) {
		t.Helper()
		if !strings.Contains(strings.Join(strings.Fields(result.Stdout), " "), env.Topic+line) {
			t.Errorf("no partition with %q in:\n%s", line, result.Stdout)
		}
	}
	want(env.Run("status", "--redis-url", "redis://"+down.Addr).WantStatus(0).WantStdout("down, so"), " 0 - 2 3 1 ")
	want(env.Run("status", "--postgres-url", "postgres://"+down.Addr+"/db").WantStatus(1).WantStderr("postgres"), " 0 - - 3 1 ")
	want(env.Run("status", "--brokers", down.Addr).WantStatus(1).WantStdout(`column "id"`), " 0 - 2 - - -")
}
