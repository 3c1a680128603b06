package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// inserter has the statements that put a batch's rows into the table.
type inserter struct {
	*rowsql.Binding
	stored *locator
	// ledger is nil where a unique index guards the key.
	ledger *ledger
}

// rowOrder says in what order changes come to an insert, and are to be written.
type rowOrder int

const (
	// distinctKeys come sorted, and no two are equal to Postgres.
	distinctKeys rowOrder = iota
	// sortByKey come in offset order, and Postgres sorts them.
	sortByKey
	// offsetOrder are written as they come.
	offsetOrder
)

// plain is the write that defines the result: one INSERT ... ON CONFLICT DO NOTHING.
func (ins *inserter) plain(b *Batch) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (written, error) {
		switch {
		case len(b.Changes) == 0:
			return written{}, nil
		case ins.BeforeTrigger:
			// The trigger may change keys, so only offset order keeps the first record first.
			return ins.insert(ctx, conn, b, slice.Indexes(len(b.Changes)), offsetOrder)
		case ins.Key.Exact:
			return ins.insert(ctx, conn, b, b.firsts(everyKey), distinctKeys)
		}
		// Only Postgres knows which of these keys are equal.
		return ins.insert(ctx, conn, b, slice.Indexes(len(b.Changes)), sortByKey)
	}
}

// insert writes, of the changes at the positions, the first of each key that is not stored.
func (ins *inserter) insert(ctx context.Context, conn *pgx.Conn, b *Batch, positions []int, order rowOrder) (w written, _ error) {
	for _, run := range ins.runs(b, positions, order) {
		set, err := ins.complete(ctx, conn, b.rows(run))
		if err != nil {
			return written{}, err
		}
		more, err := ins.insertRun(ctx, conn, run, set, order)
		if err != nil {
			return written{}, err
		}
		w.add(more)
	}
	return w, nil
}

// complete readies rows for a statement. A ledger must know a row's partition values, even those that are defaults.
func (ins *inserter) complete(ctx context.Context, conn *pgx.Conn, rows []row.Row) (rowsql.Set, error) {
	var needed []string
	if ins.ledger != nil {
		needed = slice.Map(ins.ledger.space().Tables[0].PartitionColumns, func(p catalog.PartitionColumn) string { return p.Column })
	}
	return ins.CompleteRows(ctx, conn, rows, needed)
}

// insertRun writes complete rows, which are those of the changes at the positions.
func (ins *inserter) insertRun(ctx context.Context, conn *pgx.Conn, positions []int, set rowsql.Set, order rowOrder) (written, error) {
	switch {
	case ins.ledger != nil:
		return ins.ledger.insert(ctx, conn, positions, set, order)
	case ins.BeforeTrigger:
		return ins.insertPastTrigger(ctx, conn, positions, set)
	}
	in := ins.Input(set)
	result := in.Run(ctx, conn, ins.onConflictSQL(set, in, order))
	if result.Err != nil || ins.Route.Outcomes == nil {
		return counted(positions, int(result.CommandTag.RowsAffected())), result.Err
	}
	if slices.ContainsFunc(result.Rows, func(values [][]byte) bool { return values[0] == nil }) {
		return written{}, keyChanged(ins.Table, "outcomes")
	}
	return written{inserted: slice.Map(result.Rows, func(values [][]byte) int { return positions[rowsql.ReadOrdinal(values[0])] })}, nil
}

// addedKey is a part of the key of a row that an INSERT returned.
func addedKey(i int) string { return "added." + rowsql.WantedKey(i) }

// onConflictSQL names the conflict target: without one, a clash on another unique
// index would swallow a distinct record. On a route with outcomes, it returns
// the ordinal of each row that it inserted.
func (ins *inserter) onConflictSQL(set rowsql.Set, in rowsql.Input, order rowOrder) string {
	sql := ins.InsertSQL(set, in)
	if order == sortByKey {
		sql += " order by " + ins.Key.SQL() + ", " + rowsql.Ordinal
	}
	sql += " on conflict (" + ins.Key.SQL() + ") do nothing"
	if ins.Route.Outcomes == nil {
		return sql
	}
	parts := strings.Join(slice.Map(slice.Indexes(len(ins.Key.Parts)), addedKey), ", ")
	return fmt.Sprintf("with added as (%s returning %s) select min(%s) from added left join %s as wanted on %s group by %s",
		sql, rowsql.KeySelection(ins.Key), rowsql.Ordinal, ins.WantedSQL(in), rowsql.KeyMatches(ins.Key, addedKey), parts)
}
