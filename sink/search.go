package sink

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
)

// probe is a way to join the relation "wanted" to the rows of one table, as "stored".
type probe struct {
	table   string
	columns []column
	// through joins what the condition needs beside "wanted".
	through   string
	condition string
	// scan leaves the plan to Postgres. Otherwise it is one index probe a key: with
	// the statistics of a table that is growing fast, the planner would scan all of it.
	scan bool
}

func (p probe) sql(selected string) string {
	if p.scan {
		return fmt.Sprintf("select wanted.%s, %s from wanted join %s as stored on %s", ordinal, selected, p.table, p.condition)
	}
	return fmt.Sprintf("select wanted.%s, found.* from wanted%s, lateral (select %s from %s as stored where %s offset 0) as found",
		ordinal, p.through, selected, p.table, p.condition)
}

// search finds the stored rows that have the keys of some rows.
type search struct {
	// width is the number of leading columns that are sent.
	width int
	// selected returns what to read from each stored row.
	selected func(probe) string
	// found receives that, in binary, with the position of the row that has the key.
	// The values are valid only during the call.
	found func(position int, values [][]byte)
}

// keySearch finds out which keys are stored, and no more.
func (t *Table) keySearch() search {
	return search{width: t.Plan.KeyColumns, selected: func(probe) string { return "true" }, found: func(int, [][]byte) {}}
}

func wantedKey(i int) string { return quote(fmt.Sprint("oncesink key ", i)) }

// selection computes the key's parts from a row of the table or of an input.
func (k key) selection() string {
	selected := make([]string, len(k.parts))
	for i, part := range k.parts {
		selected[i] = part.sql() + " as " + wantedKey(i)
	}
	return strings.Join(selected, ", ")
}

// matches is the condition under which the key of "wanted" equals the given parts.
func (k key) matches(part func(i int) string) string {
	conditions := make([]string, len(k.parts))
	for i, p := range k.parts {
		conditions[i] = p.equal(part(i), "wanted."+wantedKey(i))
	}
	return strings.Join(conditions, " and ")
}

// wantedSQL returns the input with its key's parts computed.
func (t *Table) wantedSQL(in input) string {
	return fmt.Sprintf("(select input.*, %s from %s)", t.key.selection(), in.sql)
}

// ask runs the probes in one statement, and so on one snapshot. It returns the positions that none of them found.
func (t *Table) ask(ctx context.Context, conn *pgx.Conn, s search, probes []probe, rows []row.Row, positions []int) ([]int, error) {
	if len(positions) == 0 {
		return nil, nil
	}
	in := t.input(leading(pick(rows, positions), s.width))
	branches := pluck(probes, func(p probe) string { return p.sql(s.selected(p)) })
	result := in.stream(ctx, conn, fmt.Sprintf("with wanted as %s %s", t.wantedSQL(in), strings.Join(branches, " union all ")))
	left := slices.Clone(positions)
	for result.NextRow() {
		values := result.Values()
		at := readOrdinal(values[0])
		s.found(positions[at], values[1:])
		left[at] = -1
	}
	if _, err := result.Close(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(left, func(position int) bool { return position < 0 }), nil
}

func readOrdinal(value []byte) int { return int(binary.BigEndian.Uint32(value)) }
