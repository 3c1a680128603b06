package main

import (
	"io"
	"slices"
	"strings"
	"testing"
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
