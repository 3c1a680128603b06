// Package row is what the mapping and the writer have in common: columns, their types, and encoded rows.
package row

import "encoding/binary"

// Row is one cell for each of a Layout's columns, key columns first. A cell is
// framed as in binary COPY: a big-endian int32 length, then that many bytes.
// Two lengths carry no bytes: -1 is NULL, and -2 asks for the column's default.
type Row []byte

// Cell is one framed value of a Row.
type Cell []byte

const (
	frameSize     = 4
	lengthNull    = -1
	lengthDefault = -2
)

// Next splits off the row's first cell.
func (r Row) Next() (Cell, Row) {
	end := frameSize + max(Cell(r).length(), 0)
	return Cell(r[:end]), r[end:]
}

// Prefix returns the row's first n cells.
func (r Row) Prefix(n int) Row {
	rest := r
	for range n {
		_, rest = rest.Next()
	}
	return r[:len(r)-len(rest)]
}

// AppendCell frames value onto dst. A nil value is NULL.
func AppendCell(dst, value []byte) []byte {
	length := len(value)
	if value == nil {
		length = lengthNull
	}
	return append(binary.BigEndian.AppendUint32(dst, uint32(length)), value...)
}

// AppendDefault appends an absent cell, which leaves its column to the default.
func AppendDefault(dst []byte) []byte { return appendLength(dst, lengthDefault) }

// AppendNull appends a NULL.
func AppendNull(dst []byte) []byte { return appendLength(dst, lengthNull) }

// BeginCell starts a cell whose value the caller appends. Cell.End completes it.
func BeginCell(dst []byte) []byte { return appendLength(dst, 0) }

// End writes the length of a cell that BeginCell started.
func (c Cell) End() { binary.BigEndian.PutUint32(c, uint32(len(c)-frameSize)) }

func appendLength(dst []byte, length int32) []byte {
	return binary.BigEndian.AppendUint32(dst, uint32(length))
}

func (c Cell) length() int { return int(int32(binary.BigEndian.Uint32(c))) }

// IsNull reports whether the cell is NULL.
func (c Cell) IsNull() bool { return c.length() == lengthNull }

// IsDefault reports whether the record left the cell to the column's default.
func (c Cell) IsDefault() bool { return c.length() == lengthDefault }

// Value returns the cell's bytes without the frame.
func (c Cell) Value() []byte { return c[frameSize:] }
