package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// tuning gives a value for each of the axes.
type tuning map[string]string

// axis is a setting of Kafka Connect's that the sweep varies.
type axis struct {
	name   string
	values []string
}

var axes = []axis{
	// A plain JDBC batch, the driver's reWriteBatchedInserts, or the connector's UNNEST mode.
	{"write", []string{"batch", "rewrite", "unnest"}},
	// Whether the connector drops a key's repeats from a batch.
	{"reduce", []string{"true", "false"}},
	// Where the records' schema is.
	{"schema", []string{"config", "record"}},
	{"batch", []string{"500", "2000", "5000", "20000"}},
	{"tasks", []string{"1", "2", "4", "8"}},
}

var firstGuess = tuning{"write": "unnest", "reduce": "true", "schema": "config", "batch": "5000", "tasks": "2"}

func (t tuning) String() string {
	var pairs []string
	for _, a := range axes {
		pairs = append(pairs, a.name+"="+t[a.name])
	}
	return strings.Join(pairs, ",")
}

// parseTuning reads what String writes. Axes that are left out keep the first guess.
func parseTuning(text string) (tuning, error) {
	t := maps.Clone(firstGuess)
	for pair := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(pair, "=")
		if !slices.ContainsFunc(axes, func(a axis) bool { return a.name == name && slices.Contains(a.values, value) }) {
			return nil, fmt.Errorf("-connect: %q is not among %v", pair, axes)
		}
		t[name] = value
	}
	return t, nil
}

// warmUp repeats a run until it no longer gets faster, and returns its best speed.
func warmUp(run func() (float64, error)) (best float64, err error) {
	const fewestRuns, mostRuns, gain = 3, 6, 1.05
	for runs := 1; runs <= mostRuns; runs++ {
		speed, err := run()
		if err != nil || runs >= fewestRuns && speed < best*gain {
			return max(best, speed), err
		}
		best = max(best, speed)
	}
	return best, nil
}

// sweep tries the other values of one axis after another, and keeps each that is faster.
// The first axis comes again at the end: its values first ran on cold code, at a guessed batch size.
func sweep(best tuning, bestSpeed float64, speedOf func(tuning) float64) tuning {
	for _, a := range slices.Concat(axes, axes[:1]) {
		known := best[a.name]
		for _, value := range a.values {
			if value == known {
				continue
			}
			candidate := maps.Clone(best)
			candidate[a.name] = value
			if speed := speedOf(candidate); speed > bestSpeed {
				best, bestSpeed = candidate, speed
			}
		}
	}
	return best
}
