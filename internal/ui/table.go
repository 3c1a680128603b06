package ui

import (
	"io"
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"oncesink/internal/logging"
)

// Table aligns cells by their width on a terminal, and spells out control characters.
type Table struct {
	rows  [][]string
	right []int
}

// NewTable starts a table. With no headings it has no heading line.
func NewTable(headings ...string) *Table {
	t := &Table{}
	if len(headings) > 0 {
		t.Row(headings...)
	}
	return t
}

// AlignRight aligns the given columns, counted from 0, as numbers.
func (t *Table) AlignRight(columns ...int) *Table {
	t.right = columns
	return t
}

// Row adds a line.
func (t *Table) Row(cells ...string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = logging.Escape(cell)
	}
	t.rows = append(t.rows, row)
}

// String returns the table's lines, each with its line break.
func (t *Table) String() string {
	var widths []int
	for _, row := range t.rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], uniseg.StringWidth(cell))
		}
	}
	var text strings.Builder
	for _, row := range t.rows {
		padded := make([]string, len(row))
		for i, cell := range row {
			padding := strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell))
			if padded[i] = cell + padding; slices.Contains(t.right, i) {
				padded[i] = padding + cell
			}
		}
		text.WriteString(strings.TrimRight(strings.Join(padded, "  "), " ") + "\n")
	}
	return text.String()
}

// Print writes the table.
func (t *Table) Print(w io.Writer) error {
	_, err := io.WriteString(w, t.String())
	return err
}

// Shorten cuts text to at most width terminal cells, and marks the cut with an
// ellipsis. Control characters count as they are spelled out.
func Shorten(text string, width int) string {
	text = logging.Escape(text)
	if uniseg.StringWidth(text) <= width {
		return text
	}
	kept := 0
	for graphemes, used := uniseg.NewGraphemes(text), 1; graphemes.Next(); {
		if used += graphemes.Width(); used > width {
			break
		}
		_, kept = graphemes.Positions()
	}
	return text[:kept] + "…"
}
