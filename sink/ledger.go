package sink

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"strings"
	"sync"

	"oncesink/internal/row"

	"github.com/jackc/pgx/v5"

	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// ledger keeps keys unique where no index of the table can. A key's entry is
// its lock: whoever stores a row has inserted or locked the entry first. An entry
// does not prove that the row exists, so a duplicate is always looked up.
type ledger struct {
	table *locator
	// copies is set where rows may go by COPY.
	copies bool
	// preparing is held while the key space is read and stored, so that an older description never replaces a newer one.
	preparing sync.Mutex
}

func (l *ledger) space() *catalog.KeySpace { return l.table.space.Load() }

// prepare creates and fills the ledger if it has to, and takes up the key space as it is then.
func (l *ledger) prepare(ctx context.Context, db *DB) error {
	l.preparing.Lock()
	defer l.preparing.Unlock()
	s, err := db.fill(ctx, l.table.Route, false)
	if err != nil {
		return fmt.Errorf("table %s: fill its ledger: %w", l.table.Name, err)
	}
	l.table.space.Store(s)
	return nil
}

// entryColumns returns the table's columns that an entry holds, and their names in the ledger.
func entryColumns(h catalog.SpaceTable, partitioning []catalog.PartitionColumn) (inTable, inLedger []string) {
	for i, name := range h.LedgerOrder {
		inTable, inLedger = append(inTable, name), append(inLedger, catalog.LedgerKey(i))
	}
	for _, p := range partitioning {
		inTable, inLedger = append(inTable, p.Column), append(inLedger, p.LedgerColumn())
	}
	return inTable, inLedger
}

// entries returns the part of complete rows that the ledger takes, and its columns there.
func (l *ledger) entries(set rowsql.Set) (rowsql.Set, []string) {
	s := l.space()
	inTable, inLedger := entryColumns(s.Tables[0], s.Remembered(s.Tables[0]))
	entries := rowsql.Set{Rows: set.Rows, Sent: make([]bool, len(set.Sent))}
	var names []string
	for i, c := range l.table.Planned {
		if at := slices.Index(inTable, c.Name); at >= 0 {
			entries.Sent[i], names = true, append(names, inLedger[at])
		}
	}
	return entries, names
}

// copyEntries is the ledger's half of the fast write. Any key that it has fails the COPY.
func (l *ledger) copyEntries(ctx context.Context, conn *pgx.Conn, set rowsql.Set) error {
	entries, names := l.entries(set)
	return l.table.CopyInto(ctx, conn, l.space().Ledger, names, entries)
}

// firstOfEachKeySQL is a subquery of one row a key, in key order. Ties go to the lowest of the column first, if any.
func firstOfEachKeySQL(h catalog.SpaceTable, partitioning []catalog.PartitionColumn, from, first string) string {
	inTable, _ := entryColumns(h, partitioning)
	if first != "" {
		first = ", " + first
	}
	return fmt.Sprintf("(select distinct on (%[1]s) %[2]s%[3]s from %[4]s order by %[1]s%[3]s) as input",
		h.Key.SQL(), pg.QuoteList(inTable), first, from)
}

func insertEntriesSQL(s *catalog.KeySpace, h catalog.SpaceTable, partitioning []catalog.PartitionColumn, from, onConflict string) string {
	inTable, inLedger := entryColumns(h, partitioning)
	return fmt.Sprintf("insert into %s as entry (%s) select %s from %s on conflict (%s) %s",
		s.Ledger, strings.Join(inLedger, ", "), pg.QuoteList(inTable), from, s.KeyList(), onConflict)
}

// lockSQL is the conflict action that locks an entry and leaves it as it is.
const lockSQL = "do update set key_1 = entry.key_1 where false"

// moveSQL is the conflict action that gives an entry its row's new partition values.
func moveSQL(partitioning []catalog.PartitionColumn) string {
	if len(partitioning) == 0 {
		return "do nothing"
	}
	of := func(prefix string) string {
		return strings.Join(slice.Map(partitioning, func(p catalog.PartitionColumn) string { return prefix + p.LedgerColumn() }), ", ")
	}
	return fmt.Sprintf("do update set (%s) = row(%s) where (%s) is distinct from (%[2]s)", of(""), of("excluded."), of("entry."))
}

// insert is the plain write of a ledger route. The rows are those of the changes at the positions.
func (l *ledger) insert(ctx context.Context, conn *pgx.Conn, positions []int, set rowsql.Set, order rowOrder) (written, error) {
	added, locked, err := l.claim(ctx, conn, set, order)
	if err != nil {
		return written{}, err
	}
	// A new statement sees the row of any writer whose entry the claim waited for.
	gone, err := l.restore(ctx, conn, set, locked)
	if err != nil {
		return written{}, err
	}
	fresh := slices.Sorted(slices.Values(slices.Concat(added, gone)))
	stored, err := l.store(ctx, conn, set, fresh)
	w := written{inserted: slice.Pick(positions, stored)}
	if err != nil || len(stored) == len(fresh) {
		return w, err
	}
	// A trigger dropped rows, so later records with their keys are tried.
	w.dropped = slice.Pick(positions, slice.Without(fresh, stored))
	tried := slices.Sorted(slices.Values(slices.Concat(added, locked)))
	if rest := slice.Without(slice.Indexes(len(positions)), tried); len(rest) > 0 {
		var more written
		more, err = l.insert(ctx, conn, slice.Pick(positions, rest), set.Only(rest), order)
		w.add(more)
	}
	return w, err
}

// claim adds or locks the entry of each key, in one sorted run so that writers
// cannot deadlock. It returns the position of each key's first row.
func (l *ledger) claim(ctx context.Context, conn *pgx.Conn, set rowsql.Set, order rowOrder) (added, locked []int, err error) {
	s := l.space()
	own := s.Tables[0]
	partitioning := s.Remembered(own)
	entries, _ := l.entries(set)
	in := l.table.Input(entries)
	firsts := in.SQL
	if order != distinctKeys {
		firsts = firstOfEachKeySQL(own, partitioning, in.SQL, rowsql.Ordinal)
	}
	result := in.Run(ctx, conn, fmt.Sprintf(`with wanted as (select input.*, %s from %s), added as (%s returning %s)
		select %s, added.key_1 is null from wanted left join added on %s`,
		rowsql.KeySelection(own.Key), firsts, insertEntriesSQL(s, own, partitioning, "wanted", lockSQL), s.KeyList(),
		rowsql.Ordinal, rowsql.KeyMatches(own.Key, func(i int) string { return "added." + catalog.LedgerKey(i) })))
	for _, values := range result.Rows {
		if position := rowsql.ReadOrdinal(values[0]); values[1][0] == 0 {
			added = append(added, position)
		} else {
			locked = append(locked, position)
		}
	}
	return added, locked, result.Err
}

// restore returns those of the locked keys whose rows are gone, and points their entries at the rows to come.
func (l *ledger) restore(ctx context.Context, conn *pgx.Conn, set rowsql.Set, locked []int) ([]int, error) {
	gone, err := l.table.find(ctx, conn, l.table.keySearch(), set.Rows, locked)
	s := l.space()
	partitioning := s.Remembered(s.Tables[0])
	if err != nil || len(gone) == 0 || len(partitioning) == 0 {
		return gone, err
	}
	entries, _ := l.entries(set.Only(gone))
	in := l.table.Input(entries)
	return gone, in.Run(ctx, conn, insertEntriesSQL(s, s.Tables[0], partitioning, in.SQL, moveSQL(partitioning))).Err
}

// store writes the rows whose keys this transaction holds, and returns those that are now in the table.
func (l *ledger) store(ctx context.Context, conn *pgx.Conn, set rowsql.Set, fresh []int) ([]int, error) {
	t := l.table
	if len(fresh) == 0 {
		return nil, nil
	}
	if l.copies {
		return fresh, t.CopyInto(ctx, conn, t.Name, t.Names(set.Sent), l.byPartition(set.Only(fresh)))
	}
	in := t.Input(set.Only(fresh))
	result := in.Run(ctx, conn, t.InsertSQL(set, in))
	if result.Err != nil || !t.BeforeTrigger {
		return fresh, result.Err
	}
	dropped, err := l.table.find(ctx, conn, t.keySearch(), set.Rows, fresh)
	switch {
	case err != nil || len(dropped) == 0:
	case int(result.CommandTag.RowsAffected()) > len(fresh)-len(dropped):
		err = keyChanged(t.Table, "unique_by: ledger")
	default:
		err = l.refuseMovedUnderOtherKey(ctx, conn, set.Only(dropped))
	}
	return slice.Without(fresh, dropped), err
}

// byPartition groups rows by partition, each group in key order: scattered over many,
// COPY would write them one at a time. Their entries are locked by then, so this cannot deadlock on a key.
func (l *ledger) byPartition(set rowsql.Set) rowsql.Set {
	own := l.space().Tables[0]
	at := slices.IndexFunc(l.table.Planned, func(c catalog.Column) bool { return slices.Contains(own.PartitionKey, c.Name) })
	if len(own.Bounds) == 0 || at < 0 {
		return set
	}
	groups := slice.Map(set.Rows, func(r row.Row) int {
		cell, _ := r[len(r.Prefix(at)):].Next()
		return sort.Search(len(own.Bounds), func(i int) bool { return bytes.Compare(own.Bounds[i], cell.Value()) > 0 })
	})
	order := slice.Indexes(len(groups))
	slices.SortFunc(order, func(x, y int) int { return cmp.Or(groups[x]-groups[y], x-y) })
	return set.Only(order)
}

// withoutEntry returns the positions of the rows whose keys the ledger does not have.
func (l *ledger) withoutEntry(ctx context.Context, conn *pgx.Conn, rows []row.Row) ([]int, error) {
	s := l.space()
	condition := rowsql.KeyMatches(s.Tables[0].Key, func(i int) string { return "stored." + catalog.LedgerKey(i) })
	entries := probe{table: s.Ledger, condition: condition}
	return l.table.ask(ctx, conn, l.table.keySearch(), []probe{entries}, rows, slice.Indexes(len(rows)))
}
