// Package metrics holds oncesink's Prometheus metrics, and serves them with the
// health probes. Labels take their values from the config, the assignment or
// fixed sets, never from records.
package metrics

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
)

const namespace = "oncesink"

// Metrics is the set that one registerer exports. The consumers that share a registerer add up in it.
type Metrics struct {
	Read           *prometheus.CounterVec   // route
	Records        *prometheus.CounterVec   // route, outcome
	Healed         *prometheus.CounterVec   // route
	Writes         *prometheus.CounterVec   // route, kind
	LostBets       *prometheus.CounterVec   // route
	RedisKeys      *prometheus.CounterVec   // route, result
	UnmappedFields *prometheus.CounterVec   // route
	StepSeconds    *prometheus.HistogramVec // route, step
	Rewinds        *prometheus.CounterVec   // topic, cause
	RetentionGaps  *prometheus.CounterVec   // topic

	members members
	// collectors holds all of the above.
	collectors []prometheus.Collector
}

// New creates metrics that are registered nowhere.
func New() *Metrics {
	var counters []prometheus.Collector
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, labels)
		counters = append(counters, vec)
		return vec
	}
	m := &Metrics{
		Read:           counter("records_read_total", "Records in committed batches.", "route"),
		Records:        counter("records_total", "Records by outcome: inserted, duplicate, rejected or skipped.", "route", "outcome"),
		Healed:         counter("dead_letters_healed_total", "Dead letters that the group retried by itself, and removed.", "route"),
		Writes:         counter("writes_total", "Committed batches by kind of write: fast or plain.", "route", "kind"),
		LostBets:       counter("lost_bets_total", "Fast writes rolled back because Redis was wrong.", "route"),
		RedisKeys:      counter("redis_keys_total", "Keys by Redis's answer: new, seen or unanswered.", "route", "result"),
		UnmappedFields: counter("unmapped_fields_total", "Fields that filled no column.", "route"),
		Rewinds:        counter("rewinds_total", "Partitions read again, by who lost data: postgres or kafka.", "topic", "cause"),
		RetentionGaps:  counter("retention_gaps_total", "Ranges that retention removed before they were read.", "topic"),
		StepSeconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: namespace, Name: "batch_step_seconds", Help: "Time that a batch spends in a step: decode, mark, write or publish.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2.5, 13),
		}, []string{"route", "step"}),
	}
	m.collectors = append(counters, m.StepSeconds, &m.members)
	return m
}

// In returns the metrics of a registerer, which may be nil. It registers them on first use.
func In(registerer prometheus.Registerer) (*Metrics, error) {
	m := New()
	if registerer == nil {
		return m, nil
	}
	err := registerer.Register(m)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if shared, ok := taken.ExistingCollector.(*Metrics); ok {
			return shared, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("register the metrics: %w", err)
	}
	return m, nil
}

// Describe implements prometheus.Collector.
func (m *Metrics) Describe(descs chan<- *prometheus.Desc) {
	for _, c := range m.collectors {
		c.Describe(descs)
	}
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(metrics chan<- prometheus.Metric) {
	for _, c := range m.collectors {
		c.Collect(metrics)
	}
}
