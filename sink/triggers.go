package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// CodeDropped is the code in the outcome of a record whose row a trigger dropped.
const CodeDropped = "dropped"

// insertPastTrigger is the plain write where a BEFORE trigger may drop a row or change its key, so
// that a stored key does not tell which record stored it. An INSERT takes one row at a time from
// its query to its RETURNING list, so a setting can carry each row's ordinal past the trigger.
func (ins *inserter) insertPastTrigger(ctx context.Context, conn *pgx.Conn, positions []int, set rowsql.Set) (written, error) {
	in := ins.Input(set)
	result := in.Run(ctx, conn, fmt.Sprintf(`with added as (
			%s where set_config('oncesink.ordinal', %s::text, true) is not null
			on conflict (%s) do nothing returning current_setting('oncesink.ordinal')::int as source, %s)
		select added.source, wanted.%[2]s from added left join %[5]s as wanted on %[6]s`,
		ins.InsertSQL(set, in), rowsql.Ordinal, ins.Key.SQL(), rowsql.KeySelection(ins.Key),
		ins.WantedSQL(in), rowsql.KeyMatches(ins.Key, addedKey)))
	if result.Err != nil {
		return written{}, result.Err
	}
	// Each result pairs a new row's record with a record that has the row's key.
	var inserted, keptKey, overtaken, matched []int
	for _, values := range result.Rows {
		source := rowsql.ReadOrdinal(values[0])
		inserted = append(inserted, source)
		if values[1] == nil {
			continue
		}
		position := rowsql.ReadOrdinal(values[1])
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
	if ins.Route.Outcomes != nil && len(keptKey) < len(inserted) {
		return written{}, keyChanged(ins.Table, "outcomes")
	}
	unexplained := slice.Without(slice.Without(slice.Indexes(len(positions)), inserted), matched)
	rowless, err := ins.stored.find(ctx, conn, ins.stored.keySearch(), set.Rows, unexplained)
	if err != nil {
		return written{}, err
	}
	dropped, err := ins.droppedAmong(ctx, conn, set, rowless)
	dropped = append(slice.Without(overtaken, inserted), dropped...)
	return written{inserted: slice.Pick(positions, inserted), dropped: slice.Pick(positions, dropped)}, err
}

// droppedAmong takes rows that were not inserted and whose keys are not stored. The trigger either dropped
// them, or gave them keys that are stored, which only an insert with no conflict clause tells apart.
func (ins *inserter) droppedAmong(ctx context.Context, conn *pgx.Conn, set rowsql.Set, rowless []int) ([]int, error) {
	if len(rowless) == 0 {
		return nil, nil
	}
	in := ins.Input(set.Only(rowless))
	var added int64
	err := rolledBack(ctx, conn, func() error {
		result := in.Run(ctx, conn, ins.InsertSQL(set, in))
		added = result.CommandTag.RowsAffected()
		return result.Err
	})
	switch rekeyed := pg.HasCode(err, pg.CodeUniqueViolation); {
	case rekeyed && ins.Route.Outcomes != nil:
		return nil, keyChanged(ins.Table, "outcomes")
	case rekeyed, added > 0: // added: a duplicate's row was deleted a moment ago
		return nil, nil
	}
	return rowless, err
}

// rolledBack runs step and undoes it. The transaction stays usable even if step fails.
func rolledBack(ctx context.Context, conn *pgx.Conn, step func() error) error {
	if _, err := conn.Exec(ctx, "savepoint undone"); err != nil {
		return err
	}
	err := step()
	if _, undoErr := conn.Exec(ctx, "rollback to undone; release undone"); undoErr != nil {
		return errors.Join(undoErr, err)
	}
	return err
}

const childInsertsSQL = catalog.TreeSQL + ` select coalesce(sum(pg_stat_get_xact_tuples_inserted(relid)), 0)::bigint from tree`

// refuseMovedUnderOtherKey takes rows that a ledger route wrote and cannot find. The trigger dropped
// them, unless it moved them to a child table under another key, which Postgres does not count as an insert.
func (l *ledger) refuseMovedUnderOtherKey(ctx context.Context, conn *pgx.Conn, set rowsql.Set) error {
	t := l.table
	if t.Partitioned {
		return nil
	}
	in := t.Input(set)
	var before, after int64
	err := rolledBack(ctx, conn, func() error {
		if err := conn.QueryRow(ctx, childInsertsSQL, t.OID).Scan(&before); err != nil {
			return err
		}
		if err := in.Run(ctx, conn, t.InsertSQL(set, in)).Err; err != nil {
			return err
		}
		return conn.QueryRow(ctx, childInsertsSQL, t.OID).Scan(&after)
	})
	if after > before || pg.HasCode(err, pg.CodeUniqueViolation) {
		return keyChanged(t.Table, "unique_by: ledger")
	}
	return err
}

// keyChanged is the error of a feature that must find a record's row by the record's key.
func keyChanged(t *catalog.Table, feature string) error {
	return catalog.Unsuitable("table %s: a BEFORE trigger changes the key (%s), which %s cannot follow; leave the key as the record has it",
		t.Name, strings.Join(t.Key.Columns, ", "), feature)
}
