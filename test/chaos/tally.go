package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"oncesink/test/chaos/checker"
)

// The rules that are checked while the faults happen.
const (
	commitAhead     checker.Rule = "commit ahead of the table"
	unexplainedExit checker.Rule = "unexplained exit"
	stall           checker.Rule = "stall"
)

const (
	// examplesShown bounds the violations of one rule that are printed.
	examplesShown  = 5
	recoveryTarget = 10 * time.Second
	afterMixed     = "after mixed faults"
)

// tally adds up a run.
type tally struct {
	mu         sync.Mutex
	applied    map[string]int
	recovery   map[string]time.Duration
	violations map[checker.Rule]int
	counts     map[string]checker.Counts
	outages    []outage
	// active is the number of faults under way, and overlapped how many began during another.
	active, overlapped           int
	aborted, samples, peakMemory int
}

// outage holds the largest member's memory, in MiB, before an outage and after each quarter of it.
type outage struct {
	length time.Duration
	memory []int
}

func newTally() *tally {
	return &tally{applied: map[string]int{}, recovery: map[string]time.Duration{},
		violations: map[checker.Rule]int{}, counts: map[string]checker.Counts{}}
}

func (t *tally) locked(update func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	update()
}

func (t *tally) begin() (overlapping bool) {
	t.locked(func() { overlapping = t.active > 0; t.active++ })
	return overlapping
}

func (t *tally) end(f fault, applied, overlapping bool) {
	t.locked(func() {
		if t.active--; applied {
			t.applied[f.String()]++
			if overlapping {
				t.overlapped++
			}
		}
	})
}

// violation returns how often the rule has been broken.
func (t *tally) violation(rule checker.Rule) (n int) {
	t.locked(func() { t.violations[rule]++; n = t.violations[rule] })
	return n
}

func (t *tally) recovered(from string, took time.Duration) {
	t.locked(func() { t.recovery[from] = max(t.recovery[from], took) })
}

func (t *tally) outage(o outage)   { t.locked(func() { t.outages = append(t.outages, o) }) }
func (t *tally) spotChecked(n int) { t.locked(func() { t.samples += n }) }
func (t *tally) memory(mib int)    { t.locked(func() { t.peakMemory = max(t.peakMemory, mib) }) }

func (t *tally) checked(table string, n checker.Counts) {
	t.locked(func() {
		c := t.counts[table]
		t.counts[table] = checker.Counts{Records: c.Records + n.Records, Rows: c.Rows + n.Rows, Letters: c.Letters + n.Letters, Answers: c.Answers + n.Answers}
	})
}

func sum[K comparable](counts map[K]int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

func (t *tally) records() (n int) {
	for _, counts := range t.counts {
		n += counts.Records
	}
	return n
}

// shortfall fails a run that has ended with less than it was asked for.
func (t *tally) shortfall(o options) error {
	if faults, records := sum(t.applied), t.records(); faults < o.faults || records < o.records {
		return fmt.Errorf("only %d of %d faults were applied, and %d of %d records checked", faults, o.faults, records, o.records)
	}
	return nil
}

// print writes the report of a run that has ended.
func (t *tally) print(out io.Writer, chosen []fault) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	recovery := func(from string) string {
		took, ok := t.recovery[from]
		if !ok {
			return "-"
		}
		if took > recoveryTarget {
			return fmt.Sprintf("%.1f s (over the target of %s)", took.Seconds(), recoveryTarget)
		}
		return fmt.Sprintf("%.1f s", took.Seconds())
	}
	fmt.Fprintln(w, "\nFault\tApplied\tSlowest recovery")
	for _, f := range chosen {
		fmt.Fprintf(w, "%s\t%d\t%s\n", f, t.applied[f.String()], recovery(f.String()))
	}
	fmt.Fprintf(w, "%s\t\t%s\n", afterMixed, recovery(afterMixed))

	fmt.Fprintln(w, "\nRoute\tRecords\tRows\tDead letters\tOutcomes")
	for _, r := range routes {
		n := t.counts[r.table]
		fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%d\n", r.table, n.Records, n.Rows, n.Letters, n.Answers)
	}

	fmt.Fprintf(w, "\nLargest member: %d MiB resident at its peak\n", t.peakMemory)
	for _, o := range t.outages {
		fmt.Fprintf(w, "  before and through a %s outage: %s MiB\n", o.length, strings.Trim(fmt.Sprint(o.memory), "[]"))
	}
	fmt.Fprintf(w, "\n%d faults, of which %d began during another\n", sum(t.applied), t.overlapped)
	if never := slices.DeleteFunc(slices.Clone(chosen), func(f fault) bool { return t.applied[f.String()] > 0 }); len(never) > 0 {
		fmt.Fprintf(w, "  never applied: %s\n", names(never))
	}
	fmt.Fprintf(w, "%d records checked, %d of them also at their commit; %d more were aborted\n", t.records(), t.samples, t.aborted)
	fmt.Fprintf(w, "%d violations\n", sum(t.violations))
	for _, rule := range slices.Sorted(maps.Keys(t.violations)) {
		fmt.Fprintf(w, "  %s\t%d\n", rule, t.violations[rule])
	}
}
