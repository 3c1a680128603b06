package audit

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"
)

func TestFindingsListTheFirstInAnyOrderOfArrival(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		offsets := rapid.SliceOfDistinct(rapid.Int64Range(0, 1000), rapid.ID).Draw(t, "offsets")
		limit := rapid.IntRange(0, 5).Draw(t, "limit")
		f := newFindings(limit)
		for _, offset := range offsets {
			if finding := f.add(&kgo.Record{Offset: offset}); finding != nil {
				finding.ID = offset
			}
			if limit > 0 && len(f.Listed) > 2*limit {
				t.Fatalf("%d findings are held for a limit of %d", len(f.Listed), limit)
			}
		}
		f.trim()
		want := slices.Sorted(slices.Values(offsets))
		if limit > 0 {
			want = want[:min(limit, len(want))]
		}
		if f.Count != int64(len(offsets)) || !slices.EqualFunc(f.Listed, want, func(f Finding, id int64) bool { return f.ID == id }) {
			t.Fatalf("counted %d and listed %v, want %v", f.Count, f.Listed, want)
		}
	})
}

func TestFullKeySetStillKnowsItsKeysAndAdmitsToTheRest(t *testing.T) {
	s := keySet{room: 1}
	for _, step := range []struct {
		key               string
		added, remembered bool
	}{{"a", true, true}, {"b", true, false}, {"a", false, true}, {"b", true, false}} {
		if added, remembered := s.add([]byte(step.key)); added != step.added || remembered != step.remembered {
			t.Errorf("%+v: got %v, %v", step, added, remembered)
		}
	}
}
