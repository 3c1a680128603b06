package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"oncesink/config"
	"oncesink/consumer"
	"oncesink/test/harness"
	"oncesink/test/testservers"
)

func runProgram(t *testing.T, argv ...string) *testservers.Child {
	t.Helper()
	child, err := testservers.StartChild(t.Context(), testservers.ChildOptions{Argv: argv, Environ: []string{"GOPROXY=off", "GOWORK=off"}})
	mustPass(t, err)
	mustPass(t, child.Wait())
	return child
}

func TestAProgramInAnotherModuleRunsAConsumer(t *testing.T) {
	t.Parallel()
	checkout, err := testservers.Checkout()
	mustPass(t, err)
	// With the checkout's own requirements and sums, the build needs no network.
	goMod := bytes.Replace(fileBytes(t, filepath.Join(checkout, "go.mod")), []byte("module oncesink"), []byte("module example.com/app"), 1)
	dir := t.TempDir()
	for name, text := range map[string][]byte{
		"go.mod":  fmt.Appendf(goMod, "\nrequire oncesink v0.0.0\n\nreplace oncesink => %q\n", checkout),
		"go.sum":  fileBytes(t, filepath.Join(checkout, "go.sum")),
		"main.go": fileBytes(t, "testdata/library/main.go"),
	} {
		mustPass(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
	runProgram(t, "go", "build", "-C", dir, "-buildvcs=false", "-o", "app", ".")

	env := harness.New(t, harness.Options{SQL: repairTable})
	env.Produce(`{"id":1,"v":1}`, `{"id":1,"v":2}`, `not json`, `{"id":2,"v":3}`)
	mustPass(t, env.Kafka.CreateTopic(t.Context(), env.Topic+".other", 1, nil))
	env.ProduceTo(env.Topic+".other", 0, `{"id":3,"v":4}`)

	app := runProgram(t, filepath.Join(dir, "app"), strings.Join(env.Kafka.Brokers, ","), env.Group, env.DatabaseURL, env.Topic)
	if app.Stdout() != "t 2 1 1 <nil>\n" || !strings.Contains(app.Log(), "dead letters") {
		t.Error(app.Failure("wrong summary or log"))
	}
	env.WantRows("select id, v from t order by id", "1|1", "2|3")
}

func TestNewRefusesABadConfiguration(t *testing.T) {
	t.Parallel()
	for _, cfg := range []*config.Config{nil, {}} {
		_, err := consumer.New(cfg, consumer.Options{})
		if _, ok := errors.AsType[*config.Error](err); !ok {
			t.Errorf("%v: got %v, want a *config.Error", cfg, err)
		}
	}
}

// seriesOf returns the values of a metric's series, and fails the test if the registry cannot be gathered.
func seriesOf(t *testing.T, registry *prometheus.Registry, name string) string {
	families, err := registry.Gather()
	mustPass(t, err)
	var values []float64
	for _, family := range families {
		if family.GetName() == name {
			for _, series := range family.GetMetric() {
				values = append(values, series.GetCounter().GetValue()+series.GetGauge().GetValue())
			}
		}
	}
	return fmt.Sprint(values)
}

func TestConsumersShareARegisterer(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: repairTable})
	env.Produce(repairRecords(0, 3)...)
	cfg, err := config.Load(env.ConfigFile())
	mustPass(t, err)
	registry := prometheus.NewRegistry()
	var stops []func()
	for _, group := range []string{"a", "b"} {
		cfg.Kafka.Group = env.Group + group
		c, err := consumer.New(cfg, consumer.Options{Logger: zap.NewNop(), Registerer: registry})
		mustPass(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- c.Run(ctx) }()
		testservers.Eventually(t, "readiness", func() bool { return c.Ready() == nil })
		stops = append(stops, func() {
			cancel()
			mustPass(t, <-ended)
			c.Close()
		})
	}
	for _, stop := range stops {
		testservers.Eventually(t, "both groups' records, and one lag for their partition", func() bool {
			return seriesOf(t, registry, "oncesink_records_read_total") == "[6]" && seriesOf(t, registry, "oncesink_lag_records") == "[0]"
		})
		stop()
	}
	if held := seriesOf(t, registry, "oncesink_held"); held != "[]" {
		t.Errorf("closed consumers left the gauges %s", held)
	}
}
