package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// CodeDropped is the code in the outcome of a record whose row a trigger dropped.
const CodeDropped = "dropped"

// insertPastTrigger is the plain write where a BEFORE trigger may drop a row or change its key, so
// that a stored key does not tell which record stored it. An INSERT takes one row at a time from
// its query to its RETURNING list, so a setting can carry each row's ordinal past the trigger.
func (t *Table) insertPastTrigger(ctx context.Context, conn *pgx.Conn, entries []Entry, set rowSet) (written, error) {
	in := t.input(set)
	result := in.run(ctx, conn, fmt.Sprintf(`with added as (
			%s where set_config('oncesink.ordinal', %s::text, true) is not null
			on conflict (%s) do nothing returning current_setting('oncesink.ordinal')::int as source, %s)
		select added.source, wanted.%[2]s from added left join %[5]s as wanted on %[6]s`,
		t.insertSQL(set, in), ordinal, t.key.sql(), t.key.selection(), t.wantedSQL(in), t.key.matches(addedKey)))
	if result.Err != nil {
		return written{}, result.Err
	}
	// Each result pairs a new row's record with a record that has the row's key.
	var inserted, keptKey, overtaken, matched []int
	for _, values := range result.Rows {
		source := readOrdinal(values[0])
		inserted = append(inserted, source)
		if values[1] == nil {
			continue
		}
		position := readOrdinal(values[1])
		matched = append(matched, position)
		if position == source {
			keptKey = append(keptKey, position)
		} else if position < source {
			overtaken = append(overtaken, position)
		}
	}
	slices.Sort(inserted)
	slices.Sort(matched)
	inserted = slices.Compact(inserted)
	if t.answers() && len(keptKey) < len(inserted) {
		return written{}, t.keyChanged("outcomes")
	}
	unexplained := without(without(allPositions(len(entries)), inserted), matched)
	rowless, err := t.ask(ctx, conn, t.keySearch(), []probe{t.ownProbe()}, set.rows, unexplained)
	if err != nil {
		return written{}, err
	}
	dropped, err := t.droppedAmong(ctx, conn, set, rowless)
	w := t.wrote(entries, inserted)
	w.dropped = pick(entries, append(without(overtaken, inserted), dropped...))
	return w, err
}

// droppedAmong takes rows that were not inserted and whose keys are not stored. The trigger either dropped
// them, or gave them keys that are stored, which only an insert with no conflict clause tells apart.
func (t *Table) droppedAmong(ctx context.Context, conn *pgx.Conn, set rowSet, rowless []int) ([]int, error) {
	if len(rowless) == 0 {
		return nil, nil
	}
	in := t.input(set.only(rowless))
	var added int64
	err := rehearse(ctx, conn, func() error {
		result := in.run(ctx, conn, t.insertSQL(set, in))
		added = result.CommandTag.RowsAffected()
		return result.Err
	})
	switch rekeyed := hasCode(err, codeUniqueViolation); {
	case rekeyed && t.answers():
		return nil, t.keyChanged("outcomes")
	case rekeyed, added > 0: // added: a duplicate's row was deleted a moment ago
		return nil, nil
	}
	return rowless, err
}

const childInsertsSQL = treeSQL + ` select coalesce(sum(pg_stat_get_xact_tuples_inserted(relid)), 0)::bigint from tree`

// refuseMovedUnderOtherKey takes rows that a ledger route wrote and cannot find. The trigger dropped
// them, unless it moved them to a child table under another key, which Postgres does not count as an insert.
func (t *Table) refuseMovedUnderOtherKey(ctx context.Context, conn *pgx.Conn, set rowSet) error {
	if t.relation.Partitioned {
		return nil
	}
	in := t.input(set)
	var before, after int64
	err := rehearse(ctx, conn, func() error {
		if err := conn.QueryRow(ctx, childInsertsSQL, t.relation.OID).Scan(&before); err != nil {
			return err
		}
		if err := in.run(ctx, conn, t.insertSQL(set, in)).Err; err != nil {
			return err
		}
		return conn.QueryRow(ctx, childInsertsSQL, t.relation.OID).Scan(&after)
	})
	if after > before || hasCode(err, codeUniqueViolation) {
		return t.keyChanged("unique_by: ledger")
	}
	return err
}

// keyChanged is the error of a feature that must find a record's row by the record's key.
func (t *Table) keyChanged(feature string) error {
	return unsuitable("table %s: a BEFORE trigger changes the key (%s), which %s cannot follow; leave the key as the record has it",
		t.Name, strings.Join(t.key.columns, ", "), feature)
}

// rehearse runs step and undoes it. The transaction stays usable even if step fails.
func rehearse(ctx context.Context, conn *pgx.Conn, step func() error) error {
	if _, err := conn.Exec(ctx, "savepoint rehearsal"); err != nil {
		return err
	}
	err := step()
	if _, undoErr := conn.Exec(ctx, "rollback to rehearsal; release rehearsal"); undoErr != nil {
		return errors.Join(undoErr, err)
	}
	return err
}

// droppedRejection answers a record whose row a trigger dropped. The trigger meant it, so it is no dead letter.
func droppedRejection(e Entry) Rejection {
	return Rejection{Record: e.Record, Code: CodeDropped, Reason: "a trigger dropped the row"}
}
