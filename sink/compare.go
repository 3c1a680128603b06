package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"oncesink/internal/row"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// lookup works inside a transaction, and leaves it usable whatever the rows hold.
func lookup(ctx context.Context, conn *pgx.Conn, loc *locator, rows []row.Row, opts LookupOptions) ([]Found, error) {
	if len(rows) == 0 {
		return nil, nil
	}
	if _, err := conn.Exec(ctx, rowsql.SaveSQL); err != nil {
		return nil, err
	}
	c := comparison{table: loc, conn: conn, opts: opts, rows: rows, found: make([]Found, len(rows))}
	for i, col := range loc.Planned {
		coordinate := strings.HasPrefix(loc.Route.Columns[col.Name].From, "kafka.")
		ignored := slices.Contains(opts.Ignored, col.Name) || slices.Contains(opts.Fill, col.Name) || coordinate && opts.Fill == nil
		if opts.Compare && !ignored && (!col.Key || loc.Key.HasExpression()) {
			c.compared = append(c.compared, i)
		}
	}
	bisection := rowsql.Bisection{Conn: conn, Try: c.compareAll, Blames: c.unreadable, Refused: c.compareByColumn}
	for chunk := range slices.Chunk(slice.Indexes(len(rows)), lookupChunk) {
		if err := bisection.Run(ctx, chunk); err != nil {
			return nil, err
		}
	}
	return c.found, nil
}

// lookupChunk bounds the rows of one statement, each of which is in memory three times over.
const lookupChunk = 4096

// comparison is one lookup under way.
type comparison struct {
	table *locator
	conn  *pgx.Conn
	opts  LookupOptions
	// compared are positions of columns.
	compared []int
	// found runs parallel to rows.
	rows  []row.Row
	found []Found
}

// unreadable reports whether an error says that Postgres cannot read one of the values.
func (c *comparison) unreadable(err error) bool {
	return c.table.BlamesRow(err) && !pg.HasCode(err, pg.CodeUndefinedColumn, pg.CodeUndefinedTable, pg.CodeUndefinedFunction)
}

// compareAll takes consecutive positions.
func (c *comparison) compareAll(ctx context.Context, positions []int) error {
	from, to := positions[0], positions[0]+len(positions)
	return c.compare(ctx, c.rows[from:to], c.compared, c.found[from:to])
}

// compareByColumn takes a row with a value that Postgres cannot read.
// Such a key is not stored, and any other such value differs from what is.
func (c *comparison) compareByColumn(ctx context.Context, position int, _ error) error {
	try := func(compared []int) (found Found, readable bool, err error) {
		var one [1]Found
		err = c.compare(ctx, c.rows[position:position+1], compared, one[:])
		if c.unreadable(err) {
			return Found{}, false, rowsql.RollBack(ctx, c.conn)
		}
		return one[0], true, err
	}
	found, _, err := try(nil)
	if err != nil || found.Count == 0 {
		return err
	}
	for _, i := range c.compared {
		one, readable, err := try([]int{i})
		if err != nil {
			return err
		}
		if !readable || len(one.Differs) > 0 {
			found.Differs = append(found.Differs, c.table.Planned[i].Name)
		}
	}
	c.found[position] = found
	return nil
}

// compare fills found, or leaves it empty and fails.
func (c *comparison) compare(ctx context.Context, rows []row.Row, compared []int, found []Found) error {
	t := c.table
	s := search{width: t.Layout.KeyColumns}
	sent := rows
	if len(compared) > 0 {
		s.width = compared[len(compared)-1] + 1
		sent = t.OnlyCompared(rows, compared)
	}
	s.selected = func(p probe) string { return c.selection(p, compared) }
	s.found = func(position int, values [][]byte) {
		f := &found[position]
		differs := c.differing(rows[position], compared, values[0])
		// Of several rows with the key, the closest counts.
		if f.Count++; f.Count == 1 || len(differs) < len(f.Differs) {
			f.Differs, f.Key, f.Row = differs, slices.Clone(values[1]), slices.Clone(values[2])
			f.Nulls, f.RowID = c.nulls(values[3]), c.rowID(rows[position], values[4])
		}
	}
	var err error
	if c.opts.keyOnly {
		_, err = t.ask(ctx, c.conn, s, []probe{{table: "(select)", condition: "true"}}, sent, slice.Indexes(len(sent)))
	} else {
		_, err = t.find(ctx, c.conn, s, sent, slice.Indexes(len(sent)))
	}
	if err != nil {
		clear(found)
	}
	return err
}

// selection reads a flag for each compared column, the key, the row, the NULLs to fill and the key as it is stored.
func (c *comparison) selection(p probe, compared []int) string {
	flags, anyDiffers := []string{"''"}, "false"
	for _, i := range compared {
		own := c.table.Planned[i]
		differs := "false" // another table of the key space need not have the column
		if at := slices.IndexFunc(p.columns, func(other catalog.Column) bool { return other.Name == own.Name }); at >= 0 {
			differs = differsSQL(own, p.columns[at].Base == own.Base)
		}
		if c.opts.Fill != nil && differs != "false" {
			differs = fmt.Sprintf("num_nulls(stored.%s) = 0 and %s", pg.Quote(own.Name), differs)
		}
		flags = append(flags, "case when "+differs+" then 'x' else '=' end")
		anyDiffers += " or " + differs
	}
	key, whole := "null::json", "null::json"
	if c.opts.Row {
		key = asObjectSQL("wanted", c.table.Key.Columns)
	}
	if c.opts.Row && !c.opts.keyOnly {
		whole = "row_to_json(stored.*)"
		if c.table.KeepLast != nil {
			shown := slices.DeleteFunc(slices.Clone(c.table.Columns), func(c catalog.Column) bool { return c.Name == row.PositionColumn })
			whole = asObjectSQL("stored", slice.Map(shown, func(c catalog.Column) string { return c.Name }))
		}
	}
	// Most rows are equal, and spelling the flags out costs more than comparing.
	return fmt.Sprintf("case when %s then array_to_string(array[%s], '') end, %s, %s, %s, %s",
		anyDiffers, strings.Join(flags, ", "), key, whole, c.nullsSQL(p), c.storedKeySQL(p))
}

// asObjectSQL is some columns of a relation as a JSON object.
func asObjectSQL(relation string, columns []string) string {
	parts := slice.Map(columns, func(name string) string { return relation + "." + pg.Quote(name) })
	return fmt.Sprintf("(select row_to_json(k.*) from (select %s) as k)", strings.Join(parts, ", "))
}

// nullsSQL has a digit for each column to fill: 1 where it is NULL.
func (c *comparison) nullsSQL(p probe) string {
	if c.opts.Fill == nil || p.table != c.table.ownProbe().table {
		return "null::text"
	}
	digits := slice.Map(c.opts.Fill, func(name string) string { return "num_nulls(stored." + pg.Quote(name) + ")" })
	return "concat(" + strings.Join(digits, ", ") + ")"
}

func (c *comparison) nulls(digits []byte) (names []string) {
	for i, digit := range digits {
		if digit == '1' {
			names = append(names, c.opts.Fill[i])
		}
	}
	return names
}

// storedKeySQL is the key as the row has it, where changes may spell it otherwise.
func (c *comparison) storedKeySQL(p probe) string {
	t := c.table
	if !c.opts.Compare || t.Key.Exact {
		return "null::text"
	}
	names := t.Key.Columns
	if space := t.space.Load(); space != nil {
		for _, h := range space.Tables {
			if h.Name == p.table {
				names = h.LedgerOrder
			}
		}
	}
	return "row(" + strings.Join(slice.Map(names, func(name string) string { return "stored." + pg.Quote(name) }), ", ") + ")::text"
}

func (c *comparison) rowID(r row.Row, storedKey []byte) uint64 {
	if storedKey != nil {
		return xxh3.Hash(storedKey)
	}
	return keyID(c.table.Layout, r)
}

func (c *comparison) differing(r row.Row, compared []int, flags []byte) (names []string) {
	t := c.table
	if !slices.Contains(flags, 'x') {
		return nil
	}
	for i, cell := range t.Cells(r) {
		if at, ok := slices.BinarySearch(compared, i); ok && flags[at] == 'x' && !cell.IsDefault() {
			names = append(names, t.Planned[i].Name)
		}
	}
	return names
}

// comparedByValue are the types whose = means that nothing is lost by keeping
// one value for the other. The rest have none, or a loose one, and go by their text.
var comparedByValue = []string{
	"bool", "int2", "int4", "int8", "float4", "float8", "numeric", "uuid", "bytea", "jsonb", "date", "time", "timestamp", "timestamptz",
}

// differsSQL is true where the stored value is not what the wanted one would have become.
func differsSQL(c catalog.Column, sameType bool) string {
	stored, given := "stored."+pg.Quote(c.Name), "wanted."+pg.Quote(c.Name)
	leaf := c.Type
	if leaf.Kind == row.Array {
		leaf = leaf.Elem
	}
	value := given
	if leaf.Modifier >= 0 {
		value = given + "::" + c.Declared
	}
	differs := fmt.Sprintf(`%s::text collate "C" <> %s::text`, stored, value)
	switch {
	case !sameType:
	case leaf.Kind == row.Base && slices.Contains(comparedByValue, leaf.Name):
		differs = fmt.Sprintf("%s::%s <> %s::%[2]s", stored, c.Base, value)
	case c.Type.Name == "json":
		differs += fmt.Sprintf(" and %s::jsonb <> %s::jsonb", stored, given)
	case leaf.Modifier >= 0 && slices.Contains([]string{"varchar", "bpchar", "bit", "varbit"}, leaf.Name):
		// The cast cuts a value that is too long, where storing it drops only spaces.
		differs += fmt.Sprintf(` or translate(%s::text, ' "', '') collate "C" <> translate(%s::text, ' "', '')`, stored, given)
	}
	// Unlike IS DISTINCT FROM, this never casts a NULL, which a domain may refuse.
	return fmt.Sprintf("case num_nulls(%s, %s) when 0 then %s when 1 then true else false end", stored, given, differs)
}
