package metrics

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

// State is a member at one moment. It is read for each scrape, so it costs
// nothing in between, and a partition's series end with its ownership.
type State struct {
	Lags []Lag
	// Held has an entry for every dependency that can hold partitions.
	Held map[string]bool
	// Redis is nil where none is configured.
	Redis *Redis
}

// Lag is how far one owned partition is behind its log.
type Lag struct {
	Topic     string
	Partition int32
	Records   int64
	Age       time.Duration
}

// Redis is the state of the connection to Redis.
type Redis struct {
	Up     bool
	Errors uint64
}

// Build names the running binary.
type Build struct{ Version, Commit, Go string }

var (
	lagRecords  = describe("lag_records", "Offsets between an owned partition's stored position and the end of its log.", "topic", "partition")
	lagSeconds  = describe("lag_seconds", "How long an owned partition's oldest unstored record has waited.", "topic", "partition")
	held        = describe("held", "1 while a dependency holds partitions or the start: kafka, postgres or schema_registry.", "dependency")
	redisUp     = describe("redis_up", "1 while marks are sent to Redis.")
	redisErrors = describe("redis_errors_total", "Calls to Redis that failed.")
	buildInfo   = describe("build_info", "Always 1; the labels name the build.", "version", "commit", "go_version")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prometheus.BuildFQName(namespace, "", name), help, labels, nil)
}

// Watch adds the metrics of a running member: its state, its build, the Go runtime and the process.
func (m *Metrics) Watch(build Build, state func() State) {
	m.Registry.MustRegister(
		stateCollector{build, state},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
}

type stateCollector struct {
	build Build
	state func() State
}

func (stateCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{lagRecords, lagSeconds, held, redisUp, redisErrors, buildInfo} {
		descs <- desc
	}
}

func (c stateCollector) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	gauge(buildInfo, 1, c.build.Version, c.build.Commit, c.build.Go)
	state := c.state()
	for _, lag := range state.Lags {
		partition := strconv.Itoa(int(lag.Partition))
		gauge(lagRecords, float64(lag.Records), lag.Topic, partition)
		gauge(lagSeconds, lag.Age.Seconds(), lag.Topic, partition)
	}
	for dependency, holding := range state.Held {
		gauge(held, oneIf(holding), dependency)
	}
	if state.Redis != nil {
		gauge(redisUp, oneIf(state.Redis.Up))
		metrics <- prometheus.MustNewConstMetric(redisErrors, prometheus.CounterValue, float64(state.Redis.Errors))
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
