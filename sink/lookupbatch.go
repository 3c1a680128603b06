package sink

import (
	"bytes"
	"context"
	"slices"
	"sort"
)

// LookupBatch is Lookup for a sorted batch, parallel to its entries. It asks in
// key order, so that neighbours share index pages, and asks about a key's
// repeats only where their values can change the answer.
func (t *Table) LookupBatch(ctx context.Context, b *Batch, opts LookupOptions) ([]Found, error) {
	asked := make([]Entry, b.Keys())
	answerOf := slices.Repeat([]int{-1}, len(b.Entries))
	for i, row := range b.distinct {
		asked[i], answerOf[row.entry] = b.Entries[row.entry], i
	}
	for i, entry := range b.Entries {
		if answerOf[i] >= 0 {
			continue
		}
		key := entry.Row.Prefix(t.Plan.KeyColumns)
		first := sort.Search(b.Keys(), func(at int) bool { return compareKeys(b.Key(at), key) >= 0 })
		if answerOf[i] = first; opts.Compare && !bytes.Equal(asked[first].Row, entry.Row) {
			answerOf[i], asked = len(asked), append(asked, entry)
		}
	}
	answers, err := t.Lookup(ctx, asked, opts)
	if err != nil {
		return nil, err
	}
	return pick(answers, answerOf), nil
}
