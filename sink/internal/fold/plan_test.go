package fold

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"oncesink/internal/record"
	"oncesink/internal/row"
)

// key is a key with its row, whose columns each hold the index of the change that set them, plus one.
// The last column is the soft delete's.
type key struct {
	State
	columns [3]int
}

// write plans and runs changes. It leaves the key alone, and reports false, if it has to write a refused one.
func (k *key) write(rules Rules, changes []Change, refused []bool) bool {
	plan := Plan{Rules: rules, Verdicts: make([]Verdict, len(refused))}
	plan.Add(k.State, changes)
	next := *k
	for _, round := range plan.Rounds {
		if len(round.Deletes) > 0 {
			next = key{}
		}
		for _, w := range slices.Concat(round.Updates, round.Inserts) {
			if refused[w.Index] {
				return false
			}
			if c := changes[w.Index-changes[0].Index]; c.Versioned {
				next.Row.Version = c.Version
			}
			next.Row.Exists, next.Row.Stamp, next.Deleted = true, w.Stamp, Entry{}
			for i, sets := range w.Sets {
				if sets {
					next.columns[i] = w.Index + 1
				}
			}
		}
	}
	for _, tombstone := range plan.Tombstones {
		next.Deleted = tombstone.Entry
	}
	*k = next
	return true
}

func randomChanges(random *rand.Rand, versioned bool) (changes []Change, refused []bool) {
	partitions := 1 + random.Int32N(3)
	for i := range 2 + random.IntN(7) {
		effect := &row.Effect{Sets: []bool{random.IntN(3) > 0, random.IntN(3) > 0, true}, Versioned: versioned}
		switch random.IntN(8) {
		case 0, 1:
			effect = &row.Effect{Op: row.Delete, Sets: []bool{false, false, true}, Versioned: versioned && random.IntN(2) == 0}
		case 2:
			effect.Sets[1], effect.Unchanged = false, "body"
		}
		r := record.Record{Partition: random.Int32N(partitions), Offset: int64(i), Timestamp: time.UnixMilli(int64(i + random.IntN(5)))}
		c := Change{Index: i, Effect: effect, Stamp: StampOf([16]byte{1}, &r)}
		if rank := int32(1 + i/2 + random.IntN(4)); effect.Versioned {
			c.Version = Version{Rank: rank, Text: fmt.Sprint(rank)}
		}
		changes, refused = append(changes, c), append(refused, effect.Op == row.Upsert && random.IntN(4) == 0)
	}
	return changes, refused
}

func TestAFoldThatWritesNoRefusedChangeEqualsOneChangeAtATime(t *testing.T) {
	for seed := range uint64(100_000) {
		random := rand.New(rand.NewPCG(seed, 0))
		rules := Rules{Soft: seed%2 == 0}
		changes, refused := randomChanges(random, seed%4 < 2)
		var want, got key
		earlier := random.IntN(len(changes) - 1)
		for i := range changes {
			if i == earlier {
				got = want
			}
			want.write(rules, changes[i:i+1], refused)
		}
		if got.write(rules, changes[earlier:], refused) && got != want {
			t.Fatalf("seed %d:\ngot  %v\nwant %v", seed, got, want)
		}
	}
}

func TestWholeRowsOfAKeyFoldToOneWrite(t *testing.T) {
	effect := &row.Effect{Sets: []bool{true}}
	var changes []Change
	for i, at := range []int64{1, 5, 3, 4, 9} {
		r := record.Record{Offset: int64(i), Timestamp: time.UnixMilli(at)}
		changes = append(changes, Change{Index: i, Effect: effect, Stamp: StampOf([16]byte{1}, &r)})
	}
	plan := Plan{Verdicts: make([]Verdict, len(changes))}
	plan.Add(State{}, changes)
	if len(plan.Rounds) != 1 || len(plan.Rounds[0].Inserts) != 1 || plan.Rounds[0].Inserts[0].Index != 4 {
		t.Errorf("got %+v, want an insert of the last change", plan.Rounds)
	}
}
