// Package metrics holds oncesink's Prometheus metrics, and serves them with the
// health probes. Labels take their values from the config, the assignment or
// fixed sets, never from records.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const namespace = "oncesink"

// Metrics is the set that one process exports.
type Metrics struct {
	Registry *prometheus.Registry

	Read           *prometheus.CounterVec   // route
	Records        *prometheus.CounterVec   // route, outcome
	Writes         *prometheus.CounterVec   // route, kind
	LostBets       *prometheus.CounterVec   // route
	RedisKeys      *prometheus.CounterVec   // route, result
	UnmappedFields *prometheus.CounterVec   // route
	StepSeconds    *prometheus.HistogramVec // route, step
	Rewinds        *prometheus.CounterVec   // topic, cause
	RetentionGaps  *prometheus.CounterVec   // topic
}

// New creates the metrics in a registry of their own.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, labels)
	}
	return &Metrics{
		Registry:       registry,
		Read:           counter("records_read_total", "Records in committed batches.", "route"),
		Records:        counter("records_total", "Records by outcome: inserted, duplicate, rejected or skipped.", "route", "outcome"),
		Writes:         counter("writes_total", "Committed batches by kind of write: fast or plain.", "route", "kind"),
		LostBets:       counter("lost_bets_total", "Fast writes rolled back because Redis was wrong.", "route"),
		RedisKeys:      counter("redis_keys_total", "Keys by Redis's answer: new, seen or unanswered.", "route", "result"),
		UnmappedFields: counter("unmapped_fields_total", "Fields that filled no column.", "route"),
		Rewinds:        counter("rewinds_total", "Partitions read again, by who lost data: postgres or kafka.", "topic", "cause"),
		RetentionGaps:  counter("retention_gaps_total", "Ranges that retention removed before they were read.", "topic"),
		StepSeconds: with.NewHistogramVec(prometheus.HistogramOpts{
			Namespace: namespace, Name: "batch_step_seconds", Help: "Time that a batch spends in a step: decode, mark, write or publish.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2.5, 13),
		}, []string{"route", "step"}),
	}
}
