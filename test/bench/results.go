package main

import (
	"fmt"
	"slices"
	"strconv"
)

// figure names something that a run measures.
type figure string

const (
	seconds      figure = "seconds"
	rate         figure = "records/s"
	limitRate    figure = "limit's records/s"
	shareOfLimit figure = "of limit"
	peakMemory   figure = "peak MiB"
	// memoryGrowth is the peak at the end over the peak halfway.
	memoryGrowth figure = "memory growth"

	// CPU is in microseconds a record.
	sinkCPU     figure = "sink µs"
	redisCPU    figure = "Redis µs"
	postgresCPU figure = "Postgres µs"
	brokerCPU   figure = "broker µs"
	limitCPU    figure = "limit's Postgres µs"

	recordsRead  figure = "records read"
	fastWrites   figure = "fast"
	plainWrites  figure = "plain"
	lostBets     figure = "lost bets"
	failedCopies figure = "failed COPYs"
	deadlocks    figure = "deadlocks"

	redisBytes   figure = "Redis bytes a key"
	redisSlowest figure = "Redis's longest pause ms"

	latencyP50 figure = "p50 ms"
	latencyP99 figure = "p99 ms"
	idleCPU    figure = "idle CPU %"
)

// sample holds the figures of one run.
type sample map[figure]float64

// result is all the runs of one load, or of one sink.
type result struct {
	Name     string    `json:"name"`
	About    string    `json:"about"`
	Records  int       `json:"records"`
	Median   sample    `json:"median"`
	Verdicts []verdict `json:"targets,omitempty"`
	Runs     []sample  `json:"runs"`
	Error    string    `json:"error,omitempty"`
}

func (r *result) add(run sample) {
	r.Runs = append(r.Runs, run)
	r.Median = sample{}
	for f := range run {
		values := r.sorted(f)
		r.Median[f] = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	if limit, ok := r.Median[limitRate]; ok {
		r.Median[shareOfLimit] = r.Median[rate] / limit
	}
}

func (r *result) sorted(f figure) (values []float64) {
	for _, run := range r.Runs {
		if v, ok := run[f]; ok {
			values = append(values, v)
		}
	}
	slices.Sort(values)
	return values
}

// target bounds a figure or, with a base, its ratio to that of another result.
type target struct {
	figure  figure
	base    string
	bound   float64
	ceiling bool
}

func atLeast(f figure, bound float64) target { return target{figure: f, bound: bound} }
func atMost(f figure, bound float64) target  { return target{figure: f, bound: bound, ceiling: true} }

func relative(bound float64, base string) target {
	return target{figure: rate, base: base, bound: bound}
}

func (t target) String() string {
	subject, sign := string(t.figure), "≥"
	if t.base != "" {
		subject = "× " + t.base
	}
	if t.ceiling {
		sign = "≤"
	}
	return fmt.Sprintf("%s %s %s", subject, sign, strconv.FormatFloat(t.bound, 'f', -1, 64))
}

// verdict is a target beside what was measured, which is nil if nothing was.
type verdict struct {
	Target   string   `json:"target"`
	Measured *float64 `json:"measured"`
	Met      bool     `json:"met"`
}

func (t target) judge(r *result, all []*result) verdict {
	value, measured := r.Median[t.figure]
	for _, base := range all {
		if base.Name == t.base {
			value /= base.Median[t.figure]
			measured = measured && base.Median[t.figure] > 0
		}
	}
	if !measured {
		return verdict{Target: t.String()}
	}
	return verdict{Target: t.String(), Measured: &value, Met: value == t.bound || (value < t.bound) == t.ceiling}
}
