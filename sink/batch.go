package sink

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/position"
	"oncesink/internal/row"
)

// Entry is a record and the row that it became.
type Entry struct {
	Record *kgo.Record
	Row    row.Row
}

// Batch is the work of one transaction.
type Batch struct {
	Stream position.Stream
	// Entries are in offset order within each partition.
	Entries []Entry
	// Rejected are the records that never became rows.
	Rejected []Rejection
	Advances []position.Advance
	// Retried are the dead letters that the records came from, if they did.
	Retried []Letter
	// Quiet batches publish nothing: their records have had their answers.
	Quiet bool

	// distinct holds the first row of each key, in key order.
	distinct []sortedRow
	spare    []sortedRow
}

type sortedRow struct {
	// head is the start of the key, which settles most comparisons without touching the row.
	head  uint64
	entry int32
	// keySize is the length of the key's cells.
	keySize int32
}

// Sort orders the batch's distinct keys. It must be called once the entries are
// in place. Every member writes keys in the same order, so writers cannot
// deadlock, and neighbouring keys share index pages.
func (b *Batch) Sort(keyColumns int) {
	rows := slices.Grow(b.distinct[:0], len(b.Entries))
	shared := b.sharedPrefix()
	for i, entry := range b.Entries {
		first, _ := entry.Row.Next()
		var head [8]byte
		copy(head[:], first.Value()[shared:])
		rows = append(rows, sortedRow{binary.BigEndian.Uint64(head[:]), int32(i), int32(len(entry.Row.Prefix(keyColumns)))})
	}
	rows, b.spare = sortByHead(rows, b.spare)
	for rest := rows; len(rest) > 0; {
		tied := 1
		for tied < len(rest) && rest[tied].head == rest[0].head {
			tied++
		}
		if tied > 1 {
			slices.SortFunc(rest[:tied], func(x, y sortedRow) int {
				return cmp.Or(compareKeys(b.key(x), b.key(y)), cmp.Compare(x.entry, y.entry))
			})
		}
		rest = rest[tied:]
	}
	b.distinct = slices.CompactFunc(rows, func(x, y sortedRow) bool {
		return x.head == y.head && bytes.Equal(b.key(x), b.key(y))
	})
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
	if len(b.Entries) == 0 {
		return 0
	}
	first, _ := b.Entries[0].Row.Next()
	prefix := first.Value()
	for _, entry := range b.Entries {
		cell, _ := entry.Row.Next()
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

func (b *Batch) key(r sortedRow) row.Row { return b.Entries[r.entry].Row[:r.keySize] }

// Keys returns the number of distinct keys.
func (b *Batch) Keys() int { return len(b.distinct) }

// Key returns the i-th distinct key, in key order.
func (b *Batch) Key(i int) row.Row { return b.key(b.distinct[i]) }

// First returns the earliest entry that has the i-th distinct key.
func (b *Batch) First(i int) Entry { return b.Entries[b.distinct[i].entry] }

// rows returns the first row of each distinct key that pick accepts, in key order.
func (b *Batch) rows(pick func(key int) bool) []row.Row {
	n := 0
	for i := range b.distinct {
		if pick(i) {
			n++
		}
	}
	rows := make([]row.Row, 0, n)
	for i := range b.distinct {
		if pick(i) {
			rows = append(rows, b.First(i).Row)
		}
	}
	return rows
}

func rowsOf(entries []Entry) []row.Row {
	rows := make([]row.Row, len(entries))
	for i, entry := range entries {
		rows[i] = entry.Row
	}
	return rows
}
