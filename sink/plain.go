package sink

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/internal/mapping"
)

// rowOrder says in what order entries come to an insert, and are to be written.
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
func (t *Table) plain(b *Batch) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (written, error) {
		switch {
		case len(b.Entries) == 0:
			return written{}, nil
		case t.relation.BeforeTrigger:
			// The trigger may change keys, so only offset order keeps the first record first.
			return t.insert(ctx, conn, b.Entries, offsetOrder)
		case t.key.exact:
			return t.insert(ctx, conn, b.firsts(func(int) bool { return true }), distinctKeys)
		}
		// Only Postgres knows which of these keys are equal.
		return t.insert(ctx, conn, b.Entries, sortByKey)
	}
}

// firsts returns the first entry of each distinct key that pick accepts, in key order.
func (b *Batch) firsts(pick func(key int) bool) []Entry {
	entries := make([]Entry, 0, b.Keys())
	for i := range b.Keys() {
		if pick(i) {
			entries = append(entries, b.First(i))
		}
	}
	return entries
}

// insert writes the first entry of each key that is not stored, and then runs the statements in after.
func (t *Table) insert(ctx context.Context, conn *pgx.Conn, entries []Entry, order rowOrder, after ...string) (written, error) {
	if t.ledger != nil {
		w, err := t.ledger.insert(ctx, conn, entries, order)
		if err == nil && len(after) > 0 {
			_, err = conn.Exec(ctx, strings.Join(after, ";"))
		}
		return w, err
	}
	set, err := t.completeRows(ctx, conn, rowsOf(entries))
	if err != nil {
		return written{}, err
	}
	in := t.input(set)
	var statements pgconn.Batch
	in.queue(&statements, t.onConflictSQL(set, in, order))
	for _, sql := range after {
		statements.ExecParams(sql, nil, nil, nil, nil)
	}
	results, err := conn.PgConn().ExecBatch(ctx, &statements).ReadAll()
	if err != nil {
		return written{}, err
	}
	if !t.answers() {
		return written{inserted: int(results[0].CommandTag.RowsAffected())}, nil
	}
	positions := make([]int, len(results[0].Rows))
	for i, values := range results[0].Rows {
		if values[0] == nil {
			return written{}, t.keyChanged("outcomes")
		}
		positions[i] = readOrdinal(values[0])
	}
	return t.wrote(entries, positions), nil
}

func (t *Table) insertSQL(set rowSet, in input) string {
	return fmt.Sprintf("insert into %s (%s) select %[2]s from %s", t.Name, quoteList(t.names(set.sent)), in.sql)
}

// onConflictSQL names the conflict target: without one, a clash on another unique
// index would swallow a distinct record. On a route with outcomes, it returns
// the ordinal of each row that it inserted.
func (t *Table) onConflictSQL(set rowSet, in input, order rowOrder) string {
	sql := t.insertSQL(set, in)
	if order == sortByKey {
		sql += " order by " + t.key.sql() + ", " + ordinal
	}
	sql += " on conflict (" + t.key.sql() + ") do nothing"
	if !t.answers() {
		return sql
	}
	added := func(i int) string { return "added." + wantedKey(i) }
	return fmt.Sprintf("with added as (%s returning %s) select min(%s) from added left join %s as wanted on %s group by %s",
		sql, t.key.selection(), ordinal, t.wantedSQL(in), t.key.matches(added), strings.Join(pluck(allPositions(len(t.key.parts)), added), ", "))
}

// keyChanged is the error of a feature that must find a record's row by the record's key.
func (t *Table) keyChanged(feature string) error {
	return unsuitable("table %s: a BEFORE trigger changes the key (%s), which %s cannot follow; leave the key as the record has it",
		t.Name, strings.Join(t.key.columns, ", "), feature)
}

// checkKeyExpressions fails with a not-null violation where an index expression
// is NULL for one of the rows. The index would let such a row in again and again.
func (t *Table) checkKeyExpressions(ctx context.Context, conn *pgx.Conn, rows []mapping.Row) error {
	if !t.key.hasExpression() {
		return nil
	}
	in := t.input(leading(rows, t.Plan.KeyColumns))
	result := in.run(ctx, conn, fmt.Sprintf("select 1 from %s where num_nulls(%s) > 0 limit 1", in.sql, t.key.sql()))
	if result.Err != nil || len(result.Rows) == 0 {
		return result.Err
	}
	return &pgconn.PgError{
		Severity: "ERROR", Code: codeNotNullViolation, ColumnName: strings.Join(t.key.columns, ", "),
		Message: "an expression of the key's index is NULL",
	}
}
