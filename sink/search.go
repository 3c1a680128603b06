package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// probe is a way to join the relation "wanted" to the rows of one table, as "stored".
type probe struct {
	table   string
	columns []catalog.Column
	// through joins what the condition needs beside "wanted".
	through   string
	condition string
	// scan leaves the plan to Postgres. Otherwise it is one index probe a key: with
	// the statistics of a table that is growing fast, the planner would scan all of it.
	scan bool
}

func (p probe) sql(selected string) string {
	if p.scan {
		return fmt.Sprintf("select wanted.%s, %s from wanted join %s as stored on %s", rowsql.Ordinal, selected, p.table, p.condition)
	}
	return fmt.Sprintf("select wanted.%s, found.* from wanted%s, lateral (select %s from %s as stored where %s offset 0) as found",
		rowsql.Ordinal, p.through, selected, p.table, p.condition)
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
func (loc *locator) keySearch() search {
	return search{width: loc.Layout.KeyColumns, selected: func(probe) string { return "true" }, found: func(int, [][]byte) {}}
}

// ask runs the probes in one statement, and so on one snapshot. It returns the positions that none of them found.
func (loc *locator) ask(ctx context.Context, conn *pgx.Conn, s search, probes []probe, rows []row.Row, positions []int) ([]int, error) {
	if len(positions) == 0 {
		return nil, nil
	}
	in := loc.Input(rowsql.Leading(slice.Pick(rows, positions), s.width))
	branches := slice.Map(probes, func(p probe) string { return p.sql(s.selected(p)) })
	result := in.Stream(ctx, conn, fmt.Sprintf("with wanted as %s %s", loc.WantedSQL(in), strings.Join(branches, " union all ")))
	left := slices.Clone(positions)
	for result.NextRow() {
		values := result.Values()
		at := rowsql.ReadOrdinal(values[0])
		s.found(positions[at], values[1:])
		left[at] = -1
	}
	if _, err := result.Close(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(left, func(position int) bool { return position < 0 }), nil
}

// locator finds the stored rows that have given keys.
type locator struct {
	*rowsql.Binding
	// space is nil where a unique index guards the key. A writer's ledger replaces it when the key space changes.
	space atomic.Pointer[catalog.KeySpace]
}

func newLocator(table *catalog.Table, layout row.Layout) *locator {
	loc := &locator{Binding: rowsql.Bind(table, layout)}
	loc.space.Store(table.KeySpace)
	return loc
}

// find returns those of the positions whose rows' keys it did not find.
func (loc *locator) find(ctx context.Context, conn *pgx.Conn, s search, rows []row.Row, positions []int) ([]int, error) {
	if loc.KeySpace != nil {
		return loc.findInSpace(ctx, conn, s, rows, positions)
	}
	return loc.ask(ctx, conn, s, []probe{loc.ownProbe()}, rows, positions)
}

// allStored reports whether each of the rows' keys has a row in the table. Only keys are sent.
func (loc *locator) allStored(ctx context.Context, conn *pgx.Conn, rows []row.Row) (bool, error) {
	if loc.KeySpace != nil {
		missing, err := loc.find(ctx, conn, loc.keySearch(), rows, slice.Indexes(len(rows)))
		return len(missing) == 0, err
	}
	in := loc.Input(rowsql.Leading(rows, loc.Layout.KeyColumns))
	own := loc.ownProbe()
	// Unlike a search, this returns nothing for a key that is found.
	result := in.Run(ctx, conn, fmt.Sprintf("select 1 from %s as wanted where not exists (select from %s as stored where %s offset 0)",
		loc.WantedSQL(in), own.table, own.condition))
	return len(result.Rows) == 0, result.Err
}

// ownProbe finds rows in the route's own table, and in no other of its key space.
func (loc *locator) ownProbe() probe {
	if space := loc.space.Load(); space != nil {
		return probeOf(space.Tables[0])
	}
	table := loc.Name
	if !loc.Partitioned && !loc.Hypertable {
		table = "only " + table // the index does not cover tables that inherit from this one
	}
	condition := rowsql.KeyMatches(loc.Key, func(i int) string { return loc.Key.Parts[i].SQL() })
	return probe{table: table, columns: loc.Planned, condition: condition}
}
