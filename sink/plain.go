package sink

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/internal/mapping"
)

// plain is the write that defines the result: one INSERT ... ON CONFLICT DO NOTHING.
func (t *Table) plain(b *Batch) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (written, error) {
		var rows []mapping.Row
		order := ""
		switch {
		case t.relation.BeforeTrigger:
			// The trigger may change keys, so only offset order keeps the first record first.
			rows = rowsOf(b.Entries)
		case t.key.exact:
			rows = b.rows(func(int) bool { return true })
		default:
			// Only Postgres knows which of these keys are equal.
			rows, order = rowsOf(b.Entries), " order by "+t.key.sql()+", "+ordinal
		}
		if len(rows) == 0 {
			return written{}, nil
		}
		var statements pgconn.Batch
		if err := t.queueInsert(ctx, conn, &statements, rows, order); err != nil {
			return written{}, err
		}
		inserted, err := runInsert(ctx, conn, &statements)
		return written{inserted: inserted}, err
	}
}

// queueInsert adds the plain write of rows. It names the conflict target:
// without one, a clash on another unique index would swallow a distinct record.
func (t *Table) queueInsert(ctx context.Context, conn *pgx.Conn, statements *pgconn.Batch, rows []mapping.Row, order string) error {
	set, err := t.completeRows(ctx, conn, rows)
	if err != nil {
		return err
	}
	in, names := t.input(set), quoteList(t.names(set.sent))
	in.queue(statements, fmt.Sprintf("insert into %s (%s) select %s from %s%s on conflict (%s) do nothing",
		t.Name, names, names, in.sql, order, t.key.sql()))
	return nil
}

// runInsert runs statements, and returns the number of rows that they inserted.
func runInsert(ctx context.Context, conn *pgx.Conn, statements *pgconn.Batch) (inserted int, err error) {
	results, err := conn.PgConn().ExecBatch(ctx, statements).ReadAll()
	for _, result := range results {
		if result.CommandTag.Insert() {
			inserted += int(result.CommandTag.RowsAffected())
		}
	}
	return inserted, err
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
