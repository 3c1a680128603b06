package sink

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"oncesink/internal/record"

	"oncesink/internal/position"
	"oncesink/internal/row"
	"oncesink/sink/internal/slice"
)

// Change is the unit of work. Its position in its batch identifies it, since a record may give several.
type Change struct {
	// Effect is nil under keep: first, where a change stores its row unless its key is stored.
	Effect *row.Effect
	// Row may have absent cells, which leave their columns to the defaults.
	Row    row.Row
	Record *record.Record
}

// Batch is the work of one transaction.
type Batch struct {
	Stream position.Stream
	// Changes are in offset order within each partition.
	Changes []Change
	// Rejected are the records that gave no change, because they could not be decoded.
	Rejected []Rejection
	Advances []position.Advance
	// Retried are the dead letters that the records came from, if they did.
	Retried []Letter
	// Healing is set for a retry that nobody asked for. A record that is rejected again is not published again.
	Healing bool
	// Spread is set where other partitions or topics are known to feed the table too, whether or not they have checkpoints yet.
	Spread bool
	// Quiet batches publish nothing: their records have had their outcomes.
	Quiet bool

	// distinct holds the first row of each key, in key order.
	distinct []sortedRow
	spare    []sortedRow
	// keyOf has, under keep: last, the position of each change's key among the distinct ones.
	keyOf []int32
}

type sortedRow struct {
	// head is the start of the key, which settles most comparisons without touching the row.
	head   uint64
	change int32
	// keySize is the length of the key's cells.
	keySize int32
}

// Sort orders the batch's distinct keys. It must be called once the changes are
// in place. Every member writes keys in the same order, so writers cannot
// deadlock, and neighbouring keys share index pages.
func (b *Batch) Sort(keyColumns int) {
	rows := slices.Grow(b.distinct[:0], len(b.Changes))
	shared := b.sharedPrefix()
	for i, change := range b.Changes {
		first, _ := change.Row.Next()
		var head [8]byte
		copy(head[:], first.Value()[shared:])
		rows = append(rows, sortedRow{binary.BigEndian.Uint64(head[:]), int32(i), int32(len(change.Row.Prefix(keyColumns)))})
	}
	rows, b.spare = sortByHead(rows, b.spare)
	for rest := rows; len(rest) > 0; {
		tied := 1
		for tied < len(rest) && rest[tied].head == rest[0].head {
			tied++
		}
		if tied > 1 {
			slices.SortFunc(rest[:tied], func(x, y sortedRow) int {
				return cmp.Or(compareKeys(b.key(x), b.key(y)), cmp.Compare(x.change, y.change))
			})
		}
		rest = rest[tied:]
	}
	b.distinct, b.keyOf = rows[:0], b.keyOf[:0]
	if len(rows) > 0 && b.Changes[0].Effect != nil {
		b.keyOf = slices.Grow(b.keyOf, len(rows))[:len(rows)]
	}
	for _, r := range rows {
		if n := len(b.distinct); n == 0 || b.distinct[n-1].head != r.head || !bytes.Equal(b.key(b.distinct[n-1]), b.key(r)) {
			b.distinct = append(b.distinct, r)
		}
		if len(b.keyOf) > 0 {
			b.keyOf[r.change] = int32(len(b.distinct) - 1)
		}
	}
}

// sortByHead is a radix sort, several times faster on a full batch than one by
// comparison. It returns the sorted rows, and the other buffer for reuse.
func sortByHead(rows, spare []sortedRow) (sorted, other []sortedRow) {
	spare = slices.Grow(spare[:0], len(rows))[:len(rows)]
	for shift := 0; shift < 64; shift += 8 {
		var next [256]int
		for _, r := range rows {
			next[byte(r.head>>shift)]++
		}
		start := 0
		for digit, count := range next {
			next[digit], start = start, start+count
		}
		for _, r := range rows {
			digit := byte(r.head >> shift)
			spare[next[digit]] = r
			next[digit]++
		}
		rows, spare = spare, rows
	}
	return rows, spare
}

// sharedPrefix counts the bytes that all keys start with, such as those of "order-".
func (b *Batch) sharedPrefix() int {
	if len(b.Changes) == 0 {
		return 0
	}
	first, _ := b.Changes[0].Row.Next()
	prefix := first.Value()
	for _, change := range b.Changes {
		cell, _ := change.Row.Next()
		for !bytes.HasPrefix(cell.Value(), prefix) {
			prefix = prefix[:len(prefix)-1]
		}
	}
	return len(prefix)
}

func compareKeys(x, y row.Row) int {
	for len(x) > 0 {
		var a, b row.Cell
		a, x = x.Next()
		b, y = y.Next()
		if order := bytes.Compare(a.Value(), b.Value()); order != 0 {
			return order
		}
	}
	return 0
}

func (b *Batch) key(r sortedRow) row.Row { return b.Changes[r.change].Row[:r.keySize] }

// Keys returns the number of distinct keys.
func (b *Batch) Keys() int { return len(b.distinct) }

// Key returns the i-th distinct key, in key order.
func (b *Batch) Key(i int) row.Row { return b.key(b.distinct[i]) }

// First returns the position of the earliest change that has the i-th distinct key.
func (b *Batch) First(i int) int { return int(b.distinct[i].change) }

// firsts returns First of each distinct key that accept takes, in key order.
func (b *Batch) firsts(accept func(key int) bool) []int {
	positions := make([]int, 0, len(b.distinct))
	for i := range b.distinct {
		if accept(i) {
			positions = append(positions, b.First(i))
		}
	}
	return positions
}

func everyKey(int) bool { return true }

// rows returns the rows of the changes at the positions.
func (b *Batch) rows(positions []int) []row.Row {
	return slice.Map(positions, func(position int) row.Row { return b.Changes[position].Row })
}
