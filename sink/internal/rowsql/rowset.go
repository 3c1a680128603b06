package rowsql

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/internal/row"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// Set is the rows of one statement.
type Set struct {
	Rows []row.Row
	// Sent marks the leading columns of the layout that the statement carries.
	Sent []bool
}

// cells yields a row's sent cells with their columns' positions.
func (s Set) cells(r row.Row) iter.Seq2[int, row.Cell] {
	return func(yield func(int, row.Cell) bool) {
		for i, sent := range s.Sent {
			var cell row.Cell
			if cell, r = r.Next(); sent && !yield(i, cell) {
				return
			}
		}
	}
}

// Leading returns the rows cut to their first n columns.
func Leading(rows []row.Row, n int) Set {
	return Set{Rows: rows, Sent: slices.Repeat([]bool{true}, n)}
}

// Only returns the rows at the positions.
func (s Set) Only(positions []int) Set {
	return Set{Rows: slice.Pick(s.Rows, positions), Sent: s.Sent}
}

// Names returns the names of the columns that are sent.
func (t *Binding) Names(sent []bool) []string {
	var names []string
	for i := range sent {
		if sent[i] {
			names = append(names, t.Planned[i].Name)
		}
	}
	return names
}

func (t *Binding) sendsText(sent []bool) bool {
	for i := range sent {
		if sent[i] && !t.Layout.Columns[i].Binary {
			return true
		}
	}
	return false
}

// CompleteRows readies rows for COPY or INSERT, neither of which can ask for
// defaults row by row. A column that every row leaves out is not sent. Where only some
// do, Postgres computes their defaults first, so the rows stay one sorted run. The needed columns are always sent.
func (t *Binding) CompleteRows(ctx context.Context, conn *pgx.Conn, rows []row.Row, needed []string) (Set, error) {
	all := Leading(rows, len(t.Planned))
	if err := t.checkKeyExpressions(ctx, conn, rows); err != nil {
		return all, err
	}
	if !slices.ContainsFunc(t.Planned, func(c catalog.Column) bool { return c.HasDefault && !c.Key }) {
		return all, nil
	}
	absent := make([]int, len(t.Planned))
	for _, r := range rows {
		for i, cell := range all.cells(r) {
			if cell.IsDefault() {
				absent[i]++
			}
		}
	}
	set := Leading(rows, len(t.Planned))
	var partly []int
	for i, n := range absent {
		set.Sent[i] = n < len(rows) || slices.Contains(needed, t.Planned[i].Name)
		if set.Sent[i] && n > 0 {
			partly = append(partly, i)
		}
	}
	if len(partly) == 0 {
		return set, nil
	}
	defaults, err := t.computeDefaults(ctx, conn, partly, absent)
	if err != nil {
		return set, err
	}
	set.Rows = make([]row.Row, len(rows))
	var filled []byte
	for at, r := range rows {
		filled = filled[:0]
		for i, cell := range all.cells(r) {
			if cell.IsDefault() && set.Sent[i] {
				absent[i]--
				filled = row.AppendCell(filled, defaults[i][absent[i]%len(defaults[i])][0])
			} else {
				filled = append(filled, cell...)
			}
		}
		set.Rows[at] = slices.Clone(filled)
	}
	return set, nil
}

// computeDefaults returns, for each of the columns, as many result rows as
// counts asks for, or one where the default is constant.
func (t *Binding) computeDefaults(ctx context.Context, conn *pgx.Conn, columns, counts []int) ([][][][]byte, error) {
	var batch pgconn.Batch
	for _, i := range columns {
		c, n, format := t.Planned[i], counts[i], int16(pgx.TextFormatCode)
		if c.ConstantDefault {
			n = 1
		}
		if t.Layout.Columns[i].Binary {
			format = pgx.BinaryFormatCode
		}
		batch.ExecParams(fmt.Sprintf("select (%s)::%s from generate_series(1, %d)", c.DefaultSQL, c.Base, n),
			nil, nil, nil, []int16{format})
	}
	results, err := conn.PgConn().ExecBatch(ctx, &batch).ReadAll()
	if err != nil {
		return nil, err
	}
	defaults := make([][][][]byte, len(t.Planned))
	for r, i := range columns {
		slices.Reverse(results[r].Rows) // they are handed out from the end
		defaults[i] = results[r].Rows
	}
	return defaults, nil
}

// checkKeyExpressions fails with a not-null violation where an index expression
// is NULL for one of the rows. The index would let such a row in again and again.
func (t *Binding) checkKeyExpressions(ctx context.Context, conn *pgx.Conn, rows []row.Row) error {
	if !t.Key.HasExpression() {
		return nil
	}
	in := t.Input(Leading(rows, t.Layout.KeyColumns))
	result := in.Run(ctx, conn, fmt.Sprintf("select 1 from %s where num_nulls(%s) > 0 limit 1", in.SQL, t.Key.SQL()))
	if result.Err != nil || len(result.Rows) == 0 {
		return result.Err
	}
	return &pgconn.PgError{
		Severity: "ERROR", Code: pg.CodeNotNullViolation, ColumnName: strings.Join(t.Key.Columns, ", "),
		Message: "an expression of the key's index is NULL",
	}
}

// Given marks the columns that a row does not leave to their defaults.
func (t *Binding) Given(r row.Row) (given []bool) {
	for _, cell := range t.Cells(r) {
		given = append(given, !cell.IsDefault())
	}
	return given
}

// OnlyCompared returns the rows with NULL for defaults, and for values that are neither key nor compared.
func (t *Binding) OnlyCompared(rows []row.Row, compared []int) []row.Row {
	keep := make([]bool, len(t.Planned))
	for _, i := range compared {
		keep[i] = true
	}
	size := 0
	for _, r := range rows {
		size += len(r)
	}
	buf, all := make([]byte, 0, size), Leading(nil, len(t.Planned))
	return slice.Map(rows, func(r row.Row) row.Row {
		start := len(buf)
		for i, cell := range all.cells(r) {
			if i < t.Layout.KeyColumns || keep[i] && !cell.IsDefault() {
				buf = append(buf, cell...)
			} else {
				buf = row.AppendCell(buf, nil)
			}
		}
		return buf[start:]
	})
}
