package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
)

// leftToSequences has a bit for each identity column that the row leaves out and whose sequence the role may not call.
func (t *Table) leftToSequences(r row.Row) (absent uint64) {
	for _, c := range t.columns {
		var cell row.Cell
		if cell, r = r.Next(); c.sequenceDenied {
			absent <<= 1
			if cell.IsDefault() {
				absent |= 1
			}
		}
	}
	return absent
}

// needsRuns reports whether the entries cannot share a statement. Postgres fills an identity column
// that a statement leaves out, with no grant. To fill it for only some rows takes the right to its sequence.
func (t *Table) needsRuns(entries []Entry) bool {
	denied := slices.ContainsFunc(t.columns[t.Plan.KeyColumns:], func(c column) bool { return c.sequenceDenied })
	if !denied || len(entries) == 0 {
		return false
	}
	first := t.leftToSequences(entries[0].Row)
	return slices.ContainsFunc(entries, func(e Entry) bool { return t.leftToSequences(e.Row) != first })
}

// runs splits entries into those that can share a statement. Only distinct keys may change places.
func (t *Table) runs(entries []Entry, order rowOrder) (runs [][]Entry) {
	if !t.needsRuns(entries) {
		return [][]Entry{entries}
	}
	compare := func(x, y Entry) int { return cmp.Compare(t.leftToSequences(x.Row), t.leftToSequences(y.Row)) }
	if order == distinctKeys {
		entries = slices.SortedStableFunc(slices.Values(entries), compare)
	}
	for len(entries) > 0 {
		n := 1
		for n < len(entries) && compare(entries[0], entries[n]) == 0 {
			n++
		}
		runs, entries = append(runs, entries[:n]), entries[n:]
	}
	return runs
}

// LaggingSequence is a sequence that will hand out values which its column already has.
type LaggingSequence struct {
	Sequence, Column string
	// Fix is the statement that moves it on.
	Fix string
}

func (t *Table) lagging(c column) LaggingSequence {
	return LaggingSequence{c.sequence, c.Name, fmt.Sprintf("SELECT setval(%s, max(%s)) FROM %s;", literal(c.sequence), quote(c.Name), t.Name)}
}

// refuseLaggingSequence takes the columns of a unique index that refused a row.
// If a sequence filled one of them, the record is not at fault, and the next would fare no better.
func (t *Table) refuseLaggingSequence(r row.Row, constrained []string) error {
	given := t.names(t.given(r))
	for _, c := range t.sequenced {
		if slices.Contains(constrained, c.Name) && !slices.Contains(given, c.Name) {
			return unsuitable("table %s: the sequence %s gave the column %s a value that is already stored; run: %s",
				t.Name, c.sequence, c.Name, t.lagging(c).Fix)
		}
	}
	return nil
}

// sequenceStepSQL returns no row for a sequence that counts down, or that the role may not read.
const sequenceStepSQL = `select pg_sequence_last_value(seqrelid), seqstart, seqincrement, has_sequence_privilege(seqrelid, 'select')
	from pg_sequence where seqrelid = $1::regclass and seqincrement > 0 and has_sequence_privilege($1::regclass, 'select, usage')`

// LaggingSequences returns those that are behind a unique column which the route leaves to
// them, as they are on a logical replica. It passes over those that the role may not read.
func (t *Table) LaggingSequences(ctx context.Context) (lagging []LaggingSequence, err error) {
	err = t.db.reading(ctx, func(ctx context.Context, tx pgx.Tx) error {
		indexes, err := readUniqueIndexes(ctx, tx, t.relation)
		if err != nil {
			return err
		}
		for _, c := range t.sequenced {
			unique := slices.ContainsFunc(indexes, func(index uniqueIndex) bool { return slices.Contains(index.Columns, c.Name) })
			if !unique || c.Key || c.named || !slices.Contains([]string{"int2", "int4", "int8"}, c.Type.Name) {
				continue
			}
			behind, err := t.isBehind(ctx, tx, c)
			if err != nil {
				return fmt.Errorf("compare the sequence %s with its column: %w", c.sequence, err)
			}
			if behind {
				lagging = append(lagging, t.lagging(c))
			}
		}
		return nil
	})
	return lagging, err
}

// isBehind reads the column before the sequence, so that a running writer cannot make the sequence look behind.
func (t *Table) isBehind(ctx context.Context, tx pgx.Tx, c column) (bool, error) {
	var highest, last *int64
	err := tx.QueryRow(ctx, fmt.Sprintf("select max(%s)::bigint from %s", quote(c.Name), t.Name)).Scan(&highest)
	if err != nil || highest == nil {
		return false, err
	}
	var next, increment int64
	var maySelect bool
	err = tx.QueryRow(ctx, sequenceStepSQL, c.sequence).Scan(&last, &next, &increment, &maySelect)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return false, nil
	case last != nil:
		return *highest-increment >= *last, nil
	case maySelect: // it has not been called since it was made or restarted, and only its own row says where that left it
		err = tx.QueryRow(ctx, "select last_value from "+c.sequence).Scan(&next)
	}
	return *highest >= next, err
}
