package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
)

// ledger keeps keys unique where no index of the table can. A key's entry is
// its lock: whoever stores a row has inserted or locked the entry first. An entry
// does not prove that the row exists, so a duplicate is always looked up.
type ledger struct {
	table *Table
	// current only ever moves forward, since preparing is held while it is read and set.
	current   atomic.Pointer[keySpace]
	preparing sync.Mutex
}

func (l *ledger) space() *keySpace { return l.current.Load() }

// entryColumns returns the table's columns that an entry holds, and their names in the ledger.
func entryColumns(h holder, places []place) (inTable, inLedger []string) {
	return slices.Concat(h.paired, pluck(places, func(p place) string { return p.Column })),
		slices.Concat(pluck(allPositions(len(h.paired)), ledgerKey), pluck(places, place.name))
}

// entries returns the part of complete rows that the ledger takes, and its columns there.
func (l *ledger) entries(set rowSet) (rowSet, []string) {
	s := l.space()
	inTable, inLedger := entryColumns(s.holders[0], s.remembered(s.holders[0]))
	entries := rowSet{rows: set.rows, sent: make([]bool, len(set.sent))}
	var names []string
	for i, c := range l.table.columns {
		if at := slices.Index(inTable, c.Name); at >= 0 {
			entries.sent[i], names = true, append(names, inLedger[at])
		}
	}
	return entries, names
}

// remembers reports whether the ledger may need the value of a column.
func (l *ledger) remembers(column string) bool {
	return slices.ContainsFunc(l.space().holders[0].places, func(p place) bool { return p.Column == column })
}

// copyEntries is the ledger's half of the fast write. Any key that it has fails the COPY.
func (l *ledger) copyEntries(ctx context.Context, conn *pgx.Conn, set rowSet) error {
	entries, names := l.entries(set)
	return l.table.copyInto(ctx, conn, l.space().ledger, names, entries)
}

// firstOfEachKeySQL is a subquery of one row a key, in key order. Ties go to the lowest of the column first, if any.
func firstOfEachKeySQL(h holder, places []place, from, first string) string {
	inTable, _ := entryColumns(h, places)
	if first != "" {
		first = ", " + first
	}
	return fmt.Sprintf("(select distinct on (%[1]s) %[2]s%[3]s from %[4]s order by %[1]s%[3]s) as input", h.key.sql(), quoteList(inTable), first, from)
}

func (s *keySpace) insertSQL(h holder, places []place, from, onConflict string) string {
	inTable, inLedger := entryColumns(h, places)
	return fmt.Sprintf("insert into %s as entry (%s) select %s from %s on conflict (%s) %s",
		s.ledger, strings.Join(inLedger, ", "), quoteList(inTable), from, s.keyList(), onConflict)
}

// lockSQL is the conflict action that locks an entry and leaves it as it is.
const lockSQL = "do update set key_1 = entry.key_1 where false"

// moveSQL is the conflict action that gives an entry its row's new place.
func moveSQL(places []place) string {
	if len(places) == 0 {
		return "do nothing"
	}
	of := func(prefix string) string {
		return strings.Join(pluck(places, func(p place) string { return prefix + p.name() }), ", ")
	}
	return fmt.Sprintf("do update set (%s) = row(%s) where (%s) is distinct from (%[2]s)", of(""), of("excluded."), of("entry."))
}

// insert is the plain write of a ledger route.
func (l *ledger) insert(ctx context.Context, conn *pgx.Conn, entries []Entry, order rowOrder) (written, error) {
	t := l.table
	set, err := t.completeRows(ctx, conn, rowsOf(entries))
	if err != nil {
		return written{}, err
	}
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
	w := t.wrote(entries, stored)
	if err != nil || len(stored) == len(fresh) {
		return w, err
	}
	// A trigger dropped rows, so later records with their keys get a turn.
	w.dropped = pick(entries, without(fresh, stored))
	tried := slices.Sorted(slices.Values(slices.Concat(added, locked)))
	if rest := without(allPositions(len(entries)), tried); len(rest) > 0 {
		var more written
		more, err = l.insert(ctx, conn, pick(entries, rest), order)
		w.add(more)
	}
	return w, err
}

// claim adds or locks the entry of each key, in one sorted run so that writers
// cannot deadlock. It returns the position of each key's first row.
func (l *ledger) claim(ctx context.Context, conn *pgx.Conn, set rowSet, order rowOrder) (added, locked []int, err error) {
	s := l.space()
	own := s.holders[0]
	places := s.remembered(own)
	entries, _ := l.entries(set)
	in := l.table.input(entries)
	firsts := in.sql
	if order != distinctKeys {
		firsts = firstOfEachKeySQL(own, places, in.sql, ordinal)
	}
	result := in.run(ctx, conn, fmt.Sprintf(`with wanted as (select input.*, %s from %s), added as (%s returning %s)
		select %s, added.key_1 is null from wanted left join added on %s`,
		own.key.selection(), firsts, s.insertSQL(own, places, "wanted", lockSQL), s.keyList(),
		ordinal, own.key.matches(func(i int) string { return "added." + ledgerKey(i) })))
	for _, values := range result.Rows {
		if position := readOrdinal(values[0]); values[1][0] == 0 {
			added = append(added, position)
		} else {
			locked = append(locked, position)
		}
	}
	return added, locked, result.Err
}

// restore returns those of the locked keys whose rows are gone, and points their entries at the rows to come.
func (l *ledger) restore(ctx context.Context, conn *pgx.Conn, set rowSet, locked []int) ([]int, error) {
	gone, err := l.find(ctx, conn, l.table.keySearch(), set.rows, locked)
	s := l.space()
	places := s.remembered(s.holders[0])
	if err != nil || len(gone) == 0 || len(places) == 0 {
		return gone, err
	}
	entries, _ := l.entries(set.only(gone))
	in := l.table.input(entries)
	return gone, in.run(ctx, conn, s.insertSQL(s.holders[0], places, in.sql, moveSQL(places))).Err
}

// store writes the rows whose keys this transaction holds, and returns those that are now in the table.
func (l *ledger) store(ctx context.Context, conn *pgx.Conn, set rowSet, fresh []int) ([]int, error) {
	t := l.table
	if len(fresh) == 0 {
		return nil, nil
	}
	if t.Copies() {
		return fresh, t.copyInto(ctx, conn, t.Name, t.names(set.sent), l.byPartition(set.only(fresh)))
	}
	in := t.input(set.only(fresh))
	result := in.run(ctx, conn, t.insertSQL(set, in))
	if result.Err != nil || !t.relation.BeforeTrigger {
		return fresh, result.Err
	}
	dropped, err := l.find(ctx, conn, t.keySearch(), set.rows, fresh)
	switch {
	case err != nil || len(dropped) == 0:
	case int(result.CommandTag.RowsAffected()) > len(fresh)-len(dropped):
		err = t.keyChanged("unique_by: ledger")
	default:
		err = t.refuseMovedUnderOtherKey(ctx, conn, set.only(dropped))
	}
	return without(fresh, dropped), err
}
