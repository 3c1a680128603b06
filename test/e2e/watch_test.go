package e2e

import (
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

func waitReady(m *harness.Served) { m.WaitAnswer("/readyz", http.StatusOK, "ok") }

// waitHeld waits for the member to name the dependency, and checks that it still counts as healthy.
func waitHeld(t *testing.T, m *harness.Served, subject, dependency string) {
	t.Helper()
	testservers.Eventually(t, "/readyz to name "+dependency, func() bool {
		status, body := m.Get("/readyz")
		return status == http.StatusServiceUnavailable && strings.Contains(body, subject+" is held by "+dependency+"\n")
	})
	m.WaitMetric(1, "oncesink_held", `dependency="`+dependency+`"`)
	if status, body := m.Get("/healthz"); status != http.StatusOK {
		t.Errorf("/healthz answers %d %s during an outage", status, body)
	}
}

func waitLagSeries(t *testing.T, m *harness.Served, want int) {
	t.Helper()
	testservers.Eventually(t, "a lag for each owned partition", func() bool {
		_, records := m.Metric("oncesink_lag_records")
		_, seconds := m.Metric("oncesink_lag_seconds")
		return records == want && seconds == want
	})
}

func produceDated(env *harness.Env, timestamp time.Time, values ...string) {
	records := harness.Records(env.Topic, 0, values...)
	for _, r := range records {
		r.Timestamp = timestamp
	}
	env.ProduceRecords(records...)
}

func TestMetricsAccountForEveryRecordAndAreAllDocumented(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	produceDated(env, time.Now().Add(-time.Hour), `{"id":1,"x":1,"y":1}`, `{"id":2,"x":1}`, `{"id":1}`, `not json`)
	env.ProduceRecords(&kgo.Record{Topic: env.Topic, Key: []byte("tombstone")})
	m := env.Serve()

	m.WaitMetric(5, "oncesink_records_read_total", `route="t"`)
	for outcome, n := range map[string]float64{"inserted": 2, "duplicate": 1, "rejected": 1, "skipped": 1} {
		m.WaitMetric(n, "oncesink_records_total", `outcome="`+outcome+`"`)
	}
	m.WaitMetric(3, "oncesink_unmapped_fields_total")
	m.WaitMetric(1, "oncesink_redis_up")
	m.WaitMetric(1, "oncesink_build_info", `go_version="go`)
	for _, name := range []string{"lag_records", "lag_seconds", "held", "rewinds_total", "retention_gaps_total"} {
		m.WaitMetric(0, "oncesink_"+name)
	}

	_, body := m.Get("/metrics")
	served := map[string]string{}
	for _, match := range regexp.MustCompile(`(?m)^# TYPE (oncesink_\w+) (\w+)$`).FindAllStringSubmatch(body, -1) {
		series := regexp.MustCompile(`(?m)^` + match[1] + `(_count)?[{ ].*`).FindString(body)
		served[match[1]] = match[2] + " " + sortedMatches(`(\w+)="`, series)
	}
	documented := map[string]string{}
	page := string(fileBytes(t, "../../docs/operations.md"))
	for _, match := range regexp.MustCompile("(?m)^\\| `(oncesink_\\w+)` \\| (\\w+) \\|([^|]*)\\|").FindAllStringSubmatch(page, -1) {
		documented[match[1]] = match[2] + " " + sortedMatches(`(\w+)`, match[3])
	}
	if !maps.Equal(served, documented) {
		t.Errorf("the types and labels served are\n%v\nand docs/operations.md has\n%v", served, documented)
	}
	if _, series := m.Metric("go_goroutines"); series != 1 {
		t.Error("the Go runtime's metrics are missing")
	}
	if status, _ := m.Get("/debug/pprof/"); status != http.StatusNotFound {
		t.Errorf("pprof answers %d without http.pprof", status)
	}
	m.Stop()
}

func sortedMatches(pattern, text string) string {
	var words []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		words = append(words, match[1])
	}
	slices.Sort(words)
	return strings.Join(words, ",")
}

func TestLagGrowsThroughAPostgresOutageAndReturnsToZero(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	proxy := proxyTo(t, env.DatabaseURL)
	env.Set("postgres.url", proxy.URL(env.DatabaseURL))
	produceDated(env, time.Now().Add(-time.Hour), numberedRecords(0, 3)...)
	began := time.Now()
	first := env.Serve()
	env.WaitCommitted()
	second := env.Serve()
	second.WaitLog("joining the group")
	waitReady(second)

	proxy.Refuse()
	testservers.Eventually(t, "the owner to be held", func() bool {
		held, _ := first.Metric("oncesink_held")
		return held > 0
	})
	waitHeld(t, first, "topic "+env.Topic, "postgres")
	env.Produce(numberedRecords(3, 10)...)
	first.WaitMetric(7, "oncesink_lag_records")
	wantGrowingWait(t, first, began)

	// The next owner cannot read the checkpoint, and has fetched nothing.
	first.Stop()
	env.Produce(numberedRecords(10, 12)...)
	second.WaitMetric(9, "oncesink_lag_records")
	wantGrowingWait(t, second, began)

	proxy.Resume()
	second.WaitMetric(0, "oncesink_lag_records")
	second.WaitMetric(0, "oncesink_lag_seconds")
	waitReady(second)
	second.WaitMetric(0, "oncesink_held")
	wantNumberedRows(t, env, 12)
}

func wantGrowingWait(t *testing.T, m *harness.Served, notBefore time.Time) {
	t.Helper()
	testservers.Eventually(t, "the lag to pass a second", func() bool {
		seconds, _ := m.Metric("oncesink_lag_seconds")
		if seconds > time.Since(notBefore).Seconds() {
			t.Fatalf("the lag is %.0f s, which is older than the waiting records", seconds)
		}
		return seconds > 1
	})
}

func TestAMemberWithNoPartitionsIsReadyAndLagSeriesFollowOwnership(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Partitions: 2})
	first := env.Serve()
	waitLagSeries(t, first, 2)
	second := env.Serve()
	waitLagSeries(t, second, 1)
	waitLagSeries(t, first, 1)

	env.Routes = nil
	env.AddRoute(env.Topic+"-absent", "t")
	idle := env.Serve("--group", testservers.Name(t))
	waitReady(idle)
	waitLagSeries(t, idle, 0)
}

func TestReadinessNamesWhatTheStartWaitsFor(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	postgres, kafka := proxyTo(t, env.DatabaseURL), testservers.NewProxy(t, env.Kafka.Brokers[0])
	env.Set("postgres.url", postgres.URL(env.DatabaseURL))
	env.Set("kafka.brokers", kafka.Addr)
	postgres.Refuse()
	kafka.Stall()
	m := env.Serve()
	m.WaitLog(holdingLine)
	waitHeld(t, m, "start", "postgres")
	postgres.Resume()
	waitHeld(t, m, "start", "kafka")
	kafka.Resume()
	waitReady(m)
}

func TestReadinessNamesTheRegistry(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Route: []string{"format: avro"}})
	startRegistry(t, env).Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	env.Produce(confluentFrame(1, "\x00\x04v0"))
	m := env.Serve()
	waitHeld(t, m, "topic "+env.Topic, "schema_registry")
	m.WaitMetric(1, "oncesink_lag_records")
}

func TestReadinessNamesKafka(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable, Kafka: testservers.NewKafka(t, testservers.KafkaOptions{})})
	m := env.Serve()
	waitLagSeries(t, m, 1)
	env.Kafka.Fake.Close()
	waitHeld(t, m, "", "kafka") // the group or the topic, by the group's protocol
}

func TestARedisOutageShowsInMetricsAndNotInReadiness(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	proxy := proxyTo(t, testservers.RedisURL(t))
	env.Set("redis.url", proxy.URL(testservers.RedisURL(t)))
	m := env.Serve()
	waitReady(m)
	proxy.Refuse()
	m.WaitMetric(0, "oncesink_redis_up")
	env.Produce(numberedRecords(0, 4)...)
	m.WaitMetric(4, "oncesink_redis_keys_total", `result="unanswered"`)
	if errors, _ := m.Metric("oncesink_redis_errors_total"); errors == 0 {
		t.Error("no error of Redis was counted")
	}
	waitReady(m)
	proxy.Resume()
	m.WaitMetric(1, "oncesink_redis_up")
}

func TestPprofServesProfilesAndNotTheCommandLine(t *testing.T) {
	t.Parallel()
	m := harness.New(t, harness.Options{SQL: numberedTable}).Serve("--set", "http.pprof=true")
	for path, want := range map[string]int{"heap": http.StatusOK, "profile?seconds=1": http.StatusOK, "cmdline": http.StatusNotFound} {
		if status, _ := m.Get("/debug/pprof/" + path); status != want {
			t.Errorf("%s answers %d, want %d", path, status, want)
		}
	}
}

func TestAPortInUseIsNamed(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	mustPass(t, err)
	defer taken.Close()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Run("run", "--listen", taken.Addr().String()).WantStatus(1).WantStderr("http.listen: " + taken.Addr().String() + " is already in use")
}

func TestSettingsThatNoClientCanBeBuiltFromExit2(t *testing.T) {
	t.Parallel()
	junk := filepath.Join(t.TempDir(), "junk")
	mustPass(t, os.WriteFile(junk, []byte("neither a schema nor a certificate"), 0o600))
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Environ = []string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="}
	for want, settings := range map[string][]string{
		"master":            {"redis.mode=sentinel"},
		"schema.file":       {"routes.format=avro", "routes.schema.file=" + junk},
		"AWS_ACCESS_KEY_ID": {"kafka.tls=true", "kafka.sasl.mechanism=aws-msk-iam"},
		"kafka.tls":         {"kafka.tls.ca_file=" + junk},
		"redis.tls":         {"redis.tls.ca_file=" + junk + ".absent"},
		"value.":            {"routes.columns={v: value..a}"},
	} {
		t.Run(want, func(t *testing.T) {
			for _, args := range [][]string{{"run"}, {"replay", "--from", "earliest"}} {
				for _, setting := range settings {
					args = append(args, "--set", setting)
				}
				env.For(t).Run(args...).WantStatus(2).WantStderr(want)
			}
		})
	}
}
