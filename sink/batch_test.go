package sink_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"oncesink/internal/row"
	"oncesink/sink"
)

func TestSortGivesEachKeysFirstChangeInKeyOrder(t *testing.T) {
	part := rapid.StringMatching(`(order-|order-00000000)?[\x00ab]{0,3}`)
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.SliceOf(rapid.SliceOfN(part, 2, 2)).Draw(t, "keys")
		one := func(cells ...string) (r row.Row) {
			for _, cell := range cells {
				r = row.AppendCell(r, []byte(cell))
			}
			return r
		}
		var b sink.Batch
		for i, key := range keys {
			b.Changes = append(b.Changes, sink.Change{Row: one(key[0], key[1], string(rune(i)))})
		}
		b.Sort(2)

		want := slices.CompactFunc(slices.SortedFunc(slices.Values(keys), slices.Compare), slices.Equal)
		if b.Keys() != len(want) {
			t.Fatalf("%d keys, want %d", b.Keys(), len(want))
		}
		for i, key := range want {
			first := slices.IndexFunc(keys, func(other []string) bool { return slices.Equal(other, key) })
			if !slices.Equal(b.Changes[b.First(i)].Row, b.Changes[first].Row) {
				t.Fatalf("key %d has %q, want %q", i, b.Changes[b.First(i)].Row, b.Changes[first].Row)
			}
		}
	})
}
