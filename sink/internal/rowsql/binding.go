package rowsql

import (
	"iter"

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
