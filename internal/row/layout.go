package row

import "slices"

// Layout says which columns a table's rows have cells for, and in what format.
type Layout struct {
	// Columns are those that are not generated: the key's first, each group in table order.
	Columns    []Field
	KeyColumns int
}

// Field is a column with the format of its cells.
type Field struct {
	Column
	// Binary cells are in the binary wire format of Type.OID; others are Postgres text input.
	Binary bool
	// AppendText appends a cell's value as Postgres text input, which means the same under any DateStyle and TimeZone.
	AppendText func(dst, value []byte) []byte
}

// Valued returns those of the named columns for which a row has a value: neither NULL nor the default.
func (l Layout) Valued(r Row, columns []string) (names []string) {
	for _, column := range l.Columns {
		var cell Cell
		cell, r = r.Next()
		if !cell.IsNull() && !cell.IsDefault() && slices.Contains(columns, column.Name) {
			names = append(names, column.Name)
		}
	}
	return names
}
