// Package rowsql gives encoded rows to Postgres, as a COPY's data or a statement's parameters, and finds those that it refuses.
package rowsql

import (
	"iter"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/internal/row"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/slice"
)

// Binding pairs a table's description with the layout of the rows that are made for it.
type Binding struct {
	*catalog.Table
	Layout row.Layout
	// Planned runs parallel to Layout.Columns.
	Planned []catalog.Column
}

// Bind takes a layout that was planned from the table's columns.
func Bind(table *catalog.Table, layout row.Layout) *Binding {
	planned := slice.Map(layout.Columns, func(f row.Field) catalog.Column { return catalog.ColumnNamed(table.Columns, f.Name) })
	return &Binding{Table: table, Layout: layout, Planned: planned}
}

// Cells yields all of a row's cells with their columns' positions.
func (t *Binding) Cells(r row.Row) iter.Seq2[int, row.Cell] {
	return Leading(nil, len(t.Planned)).cells(r)
}

// Unparsed returns a binding and complete rows in which the values that Postgres parses even from binary are text.
// As parameters these cannot fail a statement before it runs.
func (t *Binding) Unparsed(set Set) (*Binding, Set) {
	parsed := func(f row.Field) bool {
		return f.Binary && (f.Type.Kind == row.Enum || f.Type.OID == pgtype.JSONOID || f.Type.OID == pgtype.JSONBOID)
	}
	if !slices.ContainsFunc(t.Layout.Columns, parsed) {
		return t, set
	}
	unparsed := *t
	unparsed.Layout.Columns = slice.Map(t.Layout.Columns, func(f row.Field) row.Field {
		f.Binary = f.Binary && !parsed(f)
		return f
	})
	set.Rows = slice.Map(set.Rows, func(r row.Row) row.Row {
		converted := make(row.Row, 0, len(r))
		for i, cell := range t.Cells(r) {
			if f := t.Layout.Columns[i]; parsed(f) && !cell.IsNull() && !cell.IsDefault() {
				start := len(converted)
				converted = f.AppendText(row.BeginCell(converted), cell.Value())
				row.Cell(converted[start:]).End()
			} else {
				converted = append(converted, cell...)
			}
		}
		return converted
	})
	return &unparsed, set
}
