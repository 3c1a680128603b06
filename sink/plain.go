package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/internal/row"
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
func (t *Table) insert(ctx context.Context, conn *pgx.Conn, entries []Entry, order rowOrder, after ...string) (w written, err error) {
	for _, run := range t.runs(entries, order) {
		more, err := t.insertRun(ctx, conn, run, order)
		if err != nil {
			return written{}, err
		}
		w.add(more)
	}
	if len(after) > 0 {
		_, err = conn.Exec(ctx, strings.Join(after, ";"))
	}
	return w, err
}

func (t *Table) insertRun(ctx context.Context, conn *pgx.Conn, entries []Entry, order rowOrder) (written, error) {
	if t.ledger != nil {
		return t.ledger.insert(ctx, conn, entries, order)
	}
	set, err := t.completeRows(ctx, conn, rowsOf(entries))
	if err != nil {
		return written{}, err
	}
	if t.relation.BeforeTrigger {
		return t.insertPastTrigger(ctx, conn, entries, set)
	}
	in := t.input(set)
	result := in.run(ctx, conn, t.onConflictSQL(set, in, order))
	if result.Err != nil || !t.answers() {
		return written{inserted: int(result.CommandTag.RowsAffected())}, result.Err
	}
	if slices.ContainsFunc(result.Rows, func(values [][]byte) bool { return values[0] == nil }) {
		return written{}, t.keyChanged("outcomes")
	}
	return t.wrote(entries, pluck(result.Rows, func(values [][]byte) int { return readOrdinal(values[0]) })), nil
}

// insertIntoSQL starts an INSERT that, like COPY, takes the values that it is given for identity columns.
func (t *Table) insertIntoSQL(names []string) string {
	return fmt.Sprintf("insert into %s (%s) overriding system value", t.Name, quoteList(names))
}

func (t *Table) insertSQL(set rowSet, in input) string {
	names := t.names(set.sent)
	return fmt.Sprintf("%s select %s from %s", t.insertIntoSQL(names), quoteList(names), in.sql)
}

// addedKey is a part of the key of a row that an INSERT returned.
func addedKey(i int) string { return "added." + wantedKey(i) }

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
	parts := strings.Join(pluck(allPositions(len(t.key.parts)), addedKey), ", ")
	return fmt.Sprintf("with added as (%s returning %s) select min(%s) from added left join %s as wanted on %s group by %s",
		sql, t.key.selection(), ordinal, t.wantedSQL(in), t.key.matches(addedKey), parts)
}

// checkKeyExpressions fails with a not-null violation where an index expression
// is NULL for one of the rows. The index would let such a row in again and again.
func (t *Table) checkKeyExpressions(ctx context.Context, conn *pgx.Conn, rows []row.Row) error {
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
