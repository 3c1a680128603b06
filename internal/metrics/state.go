package metrics

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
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

var (
	lagRecords  = describe("lag_records", "Offsets between an owned partition's stored position and the end of its log.", "topic", "partition")
	lagSeconds  = describe("lag_seconds", "How long an owned partition's oldest unstored record has waited.", "topic", "partition")
	held        = describe("held", "1 while a dependency holds partitions or the start: kafka, postgres or schema_registry.", "dependency")
	redisUp     = describe("redis_up", "1 while marks are sent to Redis.")
	redisErrors = describe("redis_errors_total", "Calls to Redis that failed.")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prometheus.BuildFQName(namespace, "", name), help, labels, nil)
}

// Watch adds a member's state to the metrics until stop is called.
func (m *Metrics) Watch(state func() State) (stop func()) {
	all := &m.members
	all.mu.Lock()
	defer all.mu.Unlock()
	all.states = append(all.states, &state)
	return sync.OnceFunc(func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		all.states = slices.DeleteFunc(all.states, func(s *func() State) bool { return s == &state })
		if redis := state().Redis; redis != nil {
			all.pastRedisErrors += redis.Errors
		}
	})
}

// members collects the states of the members that are watched.
type members struct {
	mu     sync.Mutex
	states []*func() State
	// pastRedisErrors are those of members that have gone, since a counter must not fall.
	pastRedisErrors uint64
}

// worst merges the members' states, as a registry refuses to gather one series twice.
func (all *members) worst() State {
	all.mu.Lock()
	defer all.mu.Unlock()
	type partition struct {
		topic string
		id    int32
	}
	lags := map[partition]Lag{}
	worst := State{Held: map[string]bool{}}
	for _, read := range all.states {
		state := (*read)()
		for _, lag := range state.Lags {
			at := partition{lag.Topic, lag.Partition}
			lag.Records, lag.Age = max(lag.Records, lags[at].Records), max(lag.Age, lags[at].Age)
			lags[at] = lag
		}
		for dependency, holding := range state.Held {
			worst.Held[dependency] = worst.Held[dependency] || holding
		}
		if state.Redis != nil {
			sum := cmp.Or(worst.Redis, &Redis{Up: true, Errors: all.pastRedisErrors})
			worst.Redis = &Redis{Up: sum.Up && state.Redis.Up, Errors: sum.Errors + state.Redis.Errors}
		}
	}
	worst.Lags = slices.Collect(maps.Values(lags))
	return worst
}

func (*members) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{lagRecords, lagSeconds, held, redisUp, redisErrors} {
		descs <- desc
	}
}

func (all *members) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	state := all.worst()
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
