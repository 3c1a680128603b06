package sink

import (
	"context"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/internal/row"
)

// rowSet is the rows of one statement.
type rowSet struct {
	rows []row.Row
	// sent marks the leading columns of the plan that the statement carries.
	sent []bool
}

// cells yields a row's sent cells with their columns' positions.
func (s rowSet) cells(r row.Row) iter.Seq2[int, row.Cell] {
	return func(yield func(int, row.Cell) bool) {
		for i, sent := range s.sent {
			var cell row.Cell
			if cell, r = r.Next(); sent && !yield(i, cell) {
				return
			}
		}
	}
}

// leading returns the rows cut to their first n columns.
func leading(rows []row.Row, n int) rowSet {
	return rowSet{rows: rows, sent: slices.Repeat([]bool{true}, n)}
}

// only returns the rows at the positions.
func (s rowSet) only(positions []int) rowSet {
	return rowSet{rows: pick(s.rows, positions), sent: s.sent}
}

func (t *Table) names(sent []bool) []string {
	var names []string
	for i := range sent {
		if sent[i] {
			names = append(names, t.columns[i].Name)
		}
	}
	return names
}

func (t *Table) sendsText(sent []bool) bool {
	for i := range sent {
		if sent[i] && !t.Plan.Columns[i].Binary {
			return true
		}
	}
	return false
}

// completeRows readies rows for COPY or INSERT, neither of which can ask for
// defaults row by row. A column that every row leaves out is not sent. Where only some
// do, Postgres computes their defaults first, so the rows stay one sorted run.
func (t *Table) completeRows(ctx context.Context, conn *pgx.Conn, rows []row.Row) (rowSet, error) {
	all := leading(rows, len(t.columns))
	if err := t.checkKeyExpressions(ctx, conn, rows); err != nil {
		return all, err
	}
	if !slices.ContainsFunc(t.columns, func(c column) bool { return c.HasDefault && !c.Key }) {
		return all, nil
	}
	absent := make([]int, len(t.columns))
	for _, one := range rows {
		for i, cell := range all.cells(one) {
			if cell.IsDefault() {
				absent[i]++
			}
		}
	}
	set := leading(rows, len(t.columns))
	var partly []int
	for i, n := range absent {
		// A ledger must know the partition value, so that default is always computed first.
		if set.sent[i] = n < len(rows) || t.ledger != nil && t.ledger.remembers(t.columns[i].Name); set.sent[i] && n > 0 {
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
	set.rows = make([]row.Row, len(rows))
	var filled []byte
	for r, one := range rows {
		filled = filled[:0]
		for i, cell := range all.cells(one) {
			if cell.IsDefault() && set.sent[i] {
				absent[i]--
				filled = row.AppendCell(filled, defaults[i][absent[i]%len(defaults[i])][0])
			} else {
				filled = append(filled, cell...)
			}
		}
		set.rows[r] = slices.Clone(filled)
	}
	return set, nil
}

// computeDefaults returns, for each of the columns, as many result rows as
// counts asks for, or one where the default is constant.
func (t *Table) computeDefaults(ctx context.Context, conn *pgx.Conn, columns, counts []int) ([][][][]byte, error) {
	var batch pgconn.Batch
	for _, i := range columns {
		c, n, format := t.columns[i], counts[i], int16(pgx.TextFormatCode)
		if c.constantDefault {
			n = 1
		}
		if t.Plan.Columns[i].Binary {
			format = pgx.BinaryFormatCode
		}
		batch.ExecParams(fmt.Sprintf("select (%s)::%s from generate_series(1, %d)", c.defaultSQL, c.base, n), nil, nil, nil, []int16{format})
	}
	results, err := conn.PgConn().ExecBatch(ctx, &batch).ReadAll()
	if err != nil {
		return nil, err
	}
	defaults := make([][][][]byte, len(t.columns))
	for r, i := range columns {
		slices.Reverse(results[r].Rows) // they are handed out from the end
		defaults[i] = results[r].Rows
	}
	return defaults, nil
}

// ordinal is the name of the column that numbers an input's rows from 0.
const ordinal = `"oncesink ordinal"`

// input is a row set as a subquery, with the table's column names and one array parameter a column.
type input struct {
	sql    string
	values [][]byte
	oids   []uint32
}

func (t *Table) input(set rowSet) input {
	var in input
	var selected []string
	arrays := make([][]byte, len(set.sent))
	for i, sent := range set.sent {
		if !sent {
			continue
		}
		c := t.columns[i]
		element, array, cast := c.Type.OID, c.arrayOID, ""
		if !t.Plan.Columns[i].Binary {
			element, array, cast = pgtype.TextOID, pgtype.TextArrayOID, "::"+c.base
		}
		// Dimensions, "may hold NULL", element type, length, lower bound.
		for _, word := range []uint32{1, 1, element, uint32(len(set.rows)), 1} {
			arrays[i] = binary.BigEndian.AppendUint32(arrays[i], word)
		}
		in.oids = append(in.oids, array)
		selected = append(selected, fmt.Sprintf("unnest($%d)%s as %s", len(in.oids), cast, quote(c.Name)))
	}
	sizes := make([]int, len(arrays))
	for _, r := range set.rows {
		for i, cell := range set.cells(r) {
			sizes[i] += len(cell)
		}
	}
	for i, size := range sizes {
		arrays[i] = slices.Grow(arrays[i], size)
	}
	for _, r := range set.rows {
		for i, cell := range set.cells(r) {
			arrays[i] = append(arrays[i], cell...)
		}
	}
	in.values = slices.DeleteFunc(arrays, func(array []byte) bool { return array == nil })
	in.sql = fmt.Sprintf("(select %s, generate_series(0, %d) as %s) as input", strings.Join(selected, ", "), len(set.rows)-1, ordinal)
	return in
}

var allBinary = []int16{pgx.BinaryFormatCode}

// run executes a statement that reads the input. Results come in binary.
func (in input) run(ctx context.Context, conn *pgx.Conn, sql string) *pgconn.Result {
	return in.stream(ctx, conn, sql).Read()
}

// stream is run for a result that is read row by row.
func (in input) stream(ctx context.Context, conn *pgx.Conn, sql string) *pgconn.ResultReader {
	return conn.PgConn().ExecParams(ctx, sql, in.values, in.oids, allBinary, allBinary)
}
