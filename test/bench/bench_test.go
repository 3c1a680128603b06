package main

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"slices"
	"strings"
	"testing"

	"oncesink/test/testservers"
)

func TestMain(m *testing.M) { testservers.Main(m) }

// Every run is checked against a table made without oncesink, so this also
// shows that each format's encoder and the COPY encoder agree.
func TestSmallLoadsRunAndLeaveTheRightTable(t *testing.T) {
	var out bytes.Buffer
	names := "formats,columns-50,round-trip-0ms,trickle,bad-rows,retry"
	if err := run(t.Context(), []string{"-binary", testservers.Binary(t), "-records", "2000", "-runs", "1", "-json", "-loads", names}, &out); err != nil {
		t.Fatal(err)
	}
	var report struct{ Results []result }
	if err := json.Unmarshal(out.Bytes(), &report); err != nil {
		t.Fatal(err)
	}
	for _, r := range report.Results {
		if r.Median[rate] <= 0 && r.Median[latencyP99] <= 0 {
			t.Errorf("%s has no figure: %+v", r.Name, r)
		}
		if r.Name == "standard" && (r.Median[shareOfLimit] <= 0 || r.Median[fastWrites]+r.Median[plainWrites] < 1) {
			t.Errorf("the standard load lacks its limit or its writes: %+v", r)
		}
	}
}

func TestAWrongTableFailsTheRun(t *testing.T) {
	var out strings.Builder
	err := run(t.Context(), []string{"-binary", testservers.Binary(t), "-records", "100", "-runs", "1", "-set", "routes.columns={note: value.status}"}, &out)
	if err == nil || !strings.Contains(err.Error(), "the table is wrong") || !strings.Contains(out.String(), "FAILED") {
		t.Errorf("got %v, and\n%s", err, &out)
	}
}

func TestALoadBringsThoseThatItIsComparedWith(t *testing.T) {
	if _, err := chooseLoads("all"); err != nil {
		t.Error(err)
	}
	chosen, err := chooseLoads("ledger-365")
	var names []string
	for _, l := range chosen {
		names = append(names, l.name)
	}
	if err != nil || !slices.Equal(names, []string{"ledger-365", "ledger", "standard"}) {
		t.Errorf("got %v, %v", names, err)
	}
	if _, err := chooseLoads("standard,stnadard"); err == nil {
		t.Error("an unknown name was accepted")
	}
}

func TestTargetsAreJudgedOnMedians(t *testing.T) {
	ours, base, failed := &result{Name: "ours"}, &result{Name: "base"}, &result{Name: "failed"}
	for _, speed := range []float64{900, 10, 80} {
		ours.add(sample{rate: speed, limitRate: 160, peakMemory: 128})
		base.add(sample{rate: 100})
	}
	for goal, met := range map[target]bool{
		atLeast(shareOfLimit, 0.5): true, atLeast(shareOfLimit, 0.51): false,
		atMost(peakMemory, 128): true, atMost(peakMemory, 129): true, atMost(peakMemory, 127): false,
		relative(0.7, "base"): true, relative(0.9, "base"): false,
		relative(0.1, "failed"): false, atMost(idleCPU, 1): false,
	} {
		if got := goal.judge(ours, []*result{ours, base, failed}); got.Met != met {
			t.Errorf("%s: met is %v", goal, got.Met)
		}
	}
}

func TestTheSweepFindsTheBestOfEachAxis(t *testing.T) {
	want, err := parseTuning("write=rewrite,batch=500,tasks=8")
	if err != nil {
		t.Fatal(err)
	}
	speed := func(tried tuning) (matches float64) {
		for name, value := range tried {
			if want[name] == value {
				matches++
			}
		}
		return matches
	}
	if got := sweep(firstGuess, speed(firstGuess), speed); got.String() != want.String() {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheSweepFindsAWriteThatWinsOnlyWithLargeBatches(t *testing.T) {
	speed := func(tried tuning) float64 {
		return map[string]float64{"unnest 5000": 2, "unnest 20000": 3, "rewrite 20000": 4}[tried["write"]+" "+tried["batch"]]
	}
	if got := sweep(firstGuess, speed(firstGuess), speed); speed(got) != 4 {
		t.Errorf("got %s", got)
	}
}

func TestTheChartKeepsNamesAsTextAndPutsTheFastestFirst(t *testing.T) {
	var chart struct {
		Texts []string `xml:"text"`
	}
	err := xml.Unmarshal(drawChart([]*result{{Name: "a <b> & c", Median: sample{rate: 1000}}, {Name: "oncesink", Median: sample{rate: 4000}}}), &chart)
	if err != nil || !slices.Equal(chart.Texts[1:], []string{"oncesink", "4,000", "a <b> & c", "1,000"}) {
		t.Errorf("got %q, %v", chart.Texts, err)
	}
}
