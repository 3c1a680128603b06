package ui

import (
	"io"
	"os"
	"slices"
	"strings"

	"github.com/rivo/uniseg"
	"golang.org/x/term"

	"oncesink/internal/logging"
)

// Table aligns cells by their width on a terminal, and spells out control characters.
type Table struct {
	rows  [][]string
	right []int
	width int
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

// Wrap folds the last column, within itself, where a line would pass width. 0 folds nothing.
func (t *Table) Wrap(width int) *Table {
	t.width = width
	return t
}

// Width returns the number of columns of w, or 0 if it is no terminal.
func Width(w io.Writer) int {
	file, ok := w.(*os.File)
	if !ok {
		return 0
	}
	columns, _, _ := term.GetSize(int(file.Fd()))
	return max(columns, 0)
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
		line := strings.TrimRight(strings.Join(padded, "  "), " ")
		if last := len(row) - 1; t.width > 0 && uniseg.StringWidth(line) > t.width {
			start := strings.Join(append(padded[:last], ""), "  ")
			if indent := uniseg.StringWidth(start); t.width-indent >= narrowestFold {
				line = start + strings.Join(fold(row[last], t.width-indent), "\n"+strings.Repeat(" ", indent))
			}
		}
		text.WriteString(line + "\n")
	}
	return text.String()
}

// narrowestFold is the least room in which folded text reads better than the terminal's own wrapping.
const narrowestFold = 20

// fold breaks text at spaces. A word that is wider than a line stays whole, to be copied.
func fold(text string, width int) (lines []string) {
	for word := range strings.SplitSeq(text, " ") {
		if last := len(lines) - 1; last >= 0 && uniseg.StringWidth(lines[last]+" "+word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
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
