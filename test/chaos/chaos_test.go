package main

import (
	"io"
	"slices"
	"strings"
	"testing"

	"oncesink/test/chaos/checker"
)

func TestTheShortRunDealsEveryFaultOnceToAScenarioThatCanHaveIt(t *testing.T) {
	o, err := parseOptions(nil, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	times := map[string]int{}
	for s, dealt := range o.deal() {
		for _, f := range dealt {
			if o.allows(f, s) {
				times[f.String()]++
			}
		}
	}
	for _, f := range faults {
		if f.needs != longRun && times[f.String()] != 1 {
			t.Errorf("%s is dealt %d times", f, times[f.String()])
		}
	}
}

func TestFlagsThatWouldTestNothingAreRefused(t *testing.T) {
	for _, line := range []string{"-only redis-kil,mongo", "-scenario memcached", "-only redis-reshard -scenario sentinel", "-rate -1", "long"} {
		if _, err := parseOptions(strings.Fields(line), io.Discard); err == nil {
			t.Errorf("%s was accepted", line)
		}
	}
}

func TestASeedDecidesTheRecords(t *testing.T) {
	values := func(seed uint64) (all []string) {
		rng := (&stage{suite: &suite{options: options{seed: seed}}}).random("records")
		for _, r := range (&source{route: routes[0], rng: rng}).next(100) {
			all = append(all, string(r.record(rng).Value))
		}
		return all
	}
	if one := values(1); !slices.Equal(one, values(1)) || slices.Equal(one, values(2)) {
		t.Error("the records do not follow the seed")
	}
}

func TestTheSelfTestsFlawStillFitsTheCode(t *testing.T) {
	if _, err := flawedOverlay(t.TempDir()); err != nil {
		t.Fatal(err)
	}
}

func TestARunThatFallsShortFailsAndNamesTheFaultsThatNeverTookHold(t *testing.T) {
	run := newTally()
	run.end(faults[0], true, run.begin())
	run.end(faults[1], false, run.begin())
	run.checked("events", checker.Counts{Records: 10})
	for asked, enough := range map[[2]int]bool{{1, 10}: true, {2, 10}: false, {1, 11}: false} {
		if err := run.shortfall(options{faults: asked[0], records: asked[1]}); (err == nil) != enough {
			t.Errorf("asked for %v: %v", asked, err)
		}
	}
	var report strings.Builder
	if run.print(&report, faults[:2]); !strings.Contains(report.String(), "never applied: "+faults[1].String()+"\n") {
		t.Errorf("the report is:\n%s", &report)
	}
}
