package sink

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"oncesink/internal/row"
)

// LookupOptions says what Lookup finds out beside whether a key is stored.
type LookupOptions struct {
	// Compare fills Found.Differs.
	Compare bool
	// Ignored are columns that are not compared.
	Ignored []string
	// Row fills Found.Key and Found.Row.
	Row bool
	// Fill names columns that are to be filled, and fills Found.Nulls. Compare then asks
	// whether the entry can have made the row: it leaves out these columns and
	// stored NULLs, and takes in Kafka coordinates.
	Fill []string

	// keyOnly fills Found.Key for every entry with a key that Postgres can read, and looks in no table.
	keyOnly bool
}

// Found is what is stored under an entry's key.
type Found struct {
	// Count is the number of rows found with the key. Only RepeatedKeys looks for all of them.
	Count int
	// Differs names the columns in which the stored row is not what the entry
	// would have stored. Those that the entry leaves to a default, and those
	// filled from its Kafka coordinates, are not compared.
	Differs []string
	// Nulls names the columns to fill that are NULL, if the row is in the route's own table.
	Nulls []string
	// RowID is the same for all entries that find one row, however they spell its key. Compare fills it.
	RowID uint64
	// Key is the entry's key and Row the whole stored row, as JSON objects. Both are nil where no row is stored.
	Key, Row json.RawMessage
}

// Lookup says what is stored under each entry's key. It writes nothing. Like
// Write, it fails with ErrTableChanged once the entries need encoding again.
func (t *Table) Lookup(ctx context.Context, entries []Entry, opts LookupOptions) (found []Found, err error) {
	var opening pgx.Batch
	opening.Queue("set transaction read only")
	t.queueGuardIn(&opening, "access share")
	err = t.db.transact(ctx, &opening, func(ctx context.Context, conn *pgx.Conn) error {
		found, err = t.lookup(ctx, conn, entries, opts)
		return err
	})
	return found, err
}

// LookupBatch is Lookup for a sorted batch, parallel to its entries. It asks in
// key order, so that neighbours share index pages, and asks about a key's
// repeats only where their values can change the answer.
func (t *Table) LookupBatch(ctx context.Context, b *Batch, opts LookupOptions) ([]Found, error) {
	asked := make([]Entry, b.Keys())
	answerOf := slices.Repeat([]int{-1}, len(b.Entries))
	for i, r := range b.distinct {
		asked[i], answerOf[r.entry] = b.Entries[r.entry], i
	}
	for i, entry := range b.Entries {
		if answerOf[i] >= 0 {
			continue
		}
		key := entry.Row.Prefix(t.Plan.KeyColumns)
		first := sort.Search(b.Keys(), func(at int) bool { return compareKeys(b.Key(at), key) >= 0 })
		if answerOf[i] = first; opts.Compare && !bytes.Equal(asked[first].Row, entry.Row) {
			answerOf[i], asked = len(asked), append(asked, entry)
		}
	}
	answers, err := t.Lookup(ctx, asked, opts)
	if err != nil {
		return nil, err
	}
	return pick(answers, answerOf), nil
}

// lookup works inside a transaction, and leaves it usable whatever the entries hold.
func (t *Table) lookup(ctx context.Context, conn *pgx.Conn, entries []Entry, opts LookupOptions) ([]Found, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	if _, err := conn.Exec(ctx, "savepoint lookup"); err != nil {
		return nil, err
	}
	c := comparison{table: t, conn: conn, opts: opts}
	for i, col := range t.columns {
		coordinate := strings.HasPrefix(t.route.Columns[col.Name].From, "kafka.")
		ignored := slices.Contains(opts.Ignored, col.Name) || slices.Contains(opts.Fill, col.Name) || coordinate && opts.Fill == nil
		if opts.Compare && !ignored && (!col.Key || t.key.hasExpression()) {
			c.compared = append(c.compared, i)
		}
	}
	found := make([]Found, len(entries))
	for at := 0; at < len(entries); at += lookupChunk {
		end := min(at+lookupChunk, len(entries))
		if err := c.bisect(ctx, rowsOf(entries[at:end]), found[at:end]); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// lookupChunk bounds the rows of one statement, each of which is in memory three times over.
const lookupChunk = 4096

type comparison struct {
	table *Table
	conn  *pgx.Conn
	opts  LookupOptions
	// compared are positions of columns.
	compared []int
}

// bisect halves the rows until each value that Postgres cannot read is by itself.
func (c *comparison) bisect(ctx context.Context, rows []row.Row, found []Found) error {
	if ok, err := c.try(ctx, rows, c.compared, found); ok || err != nil {
		return err
	}
	if half := len(rows) / 2; half > 0 {
		if err := c.bisect(ctx, rows[:half], found[:half]); err != nil {
			return err
		}
		return c.bisect(ctx, rows[half:], found[half:])
	}
	// A key that cannot be read is not stored, and any other such value differs from what is.
	if _, err := c.try(ctx, rows, nil, found); err != nil || found[0].Count == 0 {
		return err
	}
	for _, i := range c.compared {
		var one [1]Found
		ok, err := c.try(ctx, rows, []int{i}, one[:])
		if err != nil {
			return err
		}
		if !ok || len(one[0].Differs) > 0 {
			found[0].Differs = append(found[0].Differs, c.table.columns[i].Name)
		}
	}
	return nil
}

// try fills found, or reports false if one of the values is bad.
func (c *comparison) try(ctx context.Context, rows []row.Row, compared []int, found []Found) (bool, error) {
	t := c.table
	s := search{width: t.Plan.KeyColumns}
	sent := rows
	if len(compared) > 0 {
		s.width = compared[len(compared)-1] + 1
		sent = t.onlyCompared(rows, compared)
	}
	s.selected = func(p probe) string { return c.selection(p, compared) }
	s.found = func(position int, values [][]byte) {
		f := &found[position]
		differs := t.differing(rows[position], compared, values[0])
		// Of several rows with the key, the closest counts.
		if f.Count++; f.Count == 1 || len(differs) < len(f.Differs) {
			f.Differs, f.Key, f.Row = differs, slices.Clone(values[1]), slices.Clone(values[2])
			f.Nulls, f.RowID = c.nulls(values[3]), c.rowID(rows[position], values[4])
		}
	}
	var err error
	if c.opts.keyOnly {
		_, err = t.ask(ctx, c.conn, s, []probe{{table: "(select)", condition: "true"}}, sent, allPositions(len(sent)))
	} else {
		_, err = t.search(ctx, c.conn, s, sent)
	}
	if err == nil || !t.blamesRow(err) || hasCode(err, codeUndefinedColumn, codeUndefinedTable, codeUndefinedFunction) {
		return err == nil, err
	}
	clear(found)
	_, err = c.conn.Exec(ctx, "rollback to lookup")
	return false, err
}

// onlyCompared returns the rows with NULL for defaults, and for values that are neither key nor compared.
func (t *Table) onlyCompared(rows []row.Row, compared []int) []row.Row {
	keep := make([]bool, len(t.columns))
	for _, i := range compared {
		keep[i] = true
	}
	size := 0
	for _, r := range rows {
		size += len(r)
	}
	buf, all := make([]byte, 0, size), leading(nil, len(t.columns))
	return pluck(rows, func(r row.Row) row.Row {
		start := len(buf)
		for i, cell := range all.cells(r) {
			if i < t.Plan.KeyColumns || keep[i] && !cell.IsDefault() {
				buf = append(buf, cell...)
			} else {
				buf = row.AppendCell(buf, nil)
			}
		}
		return buf[start:]
	})
}

// selection reads a flag for each compared column, the key, the row, the NULLs to fill and the key as it is stored.
func (c *comparison) selection(p probe, compared []int) string {
	flags, anyDiffers := []string{"''"}, "false"
	for _, i := range compared {
		own := c.table.columns[i]
		differs := "false" // another table of the key space need not have the column
		if at := slices.IndexFunc(p.columns, func(other column) bool { return other.Name == own.Name }); at >= 0 {
			differs = differsSQL(own, p.columns[at].base == own.base)
		}
		if c.opts.Fill != nil && differs != "false" {
			differs = fmt.Sprintf("num_nulls(stored.%s) = 0 and %s", quote(own.Name), differs)
		}
		flags = append(flags, "case when "+differs+" then 'x' else '=' end")
		anyDiffers += " or " + differs
	}
	key, r := "null::json", "null::json"
	if c.opts.Row {
		parts := pluck(c.table.key.columns, func(name string) string { return "wanted." + quote(name) })
		key = fmt.Sprintf("(select row_to_json(k.*) from (select %s) as k)", strings.Join(parts, ", "))
	}
	if c.opts.Row && !c.opts.keyOnly {
		r = "row_to_json(stored.*)"
	}
	// Most rows are equal, and spelling the flags out costs more than comparing.
	return fmt.Sprintf("case when %s then array_to_string(array[%s], '') end, %s, %s, %s, %s",
		anyDiffers, strings.Join(flags, ", "), key, r, c.nullsSQL(p), c.storedKeySQL(p))
}

// nullsSQL has a digit for each column to fill: 1 where it is NULL.
func (c *comparison) nullsSQL(p probe) string {
	if c.opts.Fill == nil || p.table != c.table.rowProbe().table {
		return "null::text"
	}
	digits := pluck(c.opts.Fill, func(name string) string { return "num_nulls(stored." + quote(name) + ")" })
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

// storedKeySQL is the key as the row has it, where entries may spell it otherwise.
func (c *comparison) storedKeySQL(p probe) string {
	t := c.table
	if !c.opts.Compare || t.key.exact {
		return "null::text"
	}
	names := t.key.columns
	if t.ledger != nil {
		for _, h := range t.ledger.space().holders {
			if h.probe().table == p.table {
				names = h.paired
			}
		}
	}
	return "row(" + strings.Join(pluck(names, func(name string) string { return "stored." + quote(name) }), ", ") + ")::text"
}

func (c *comparison) rowID(r row.Row, storedKey []byte) uint64 {
	if storedKey != nil {
		return xxh3.Hash(storedKey)
	}
	id, _ := c.table.RowID(r)
	return id
}

// RowID returns the Found.RowID of an entry's row, and false if only Postgres can tell it.
func (t *Table) RowID(r row.Row) (uint64, bool) {
	return xxh3.Hash(r.Prefix(t.Plan.KeyColumns)), t.key.exact
}

func (t *Table) differing(r row.Row, compared []int, flags []byte) (names []string) {
	if !slices.Contains(flags, 'x') {
		return nil
	}
	for i, cell := range leading(nil, len(t.columns)).cells(r) {
		if at, ok := slices.BinarySearch(compared, i); ok && flags[at] == 'x' && !cell.IsDefault() {
			names = append(names, t.columns[i].Name)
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
func differsSQL(c column, sameType bool) string {
	stored, given := "stored."+quote(c.Name), "wanted."+quote(c.Name)
	leaf := c.Type
	if leaf.Kind == row.Array {
		leaf = leaf.Elem
	}
	value := given
	if leaf.Modifier >= 0 {
		value = given + "::" + c.declared
	}
	differs := fmt.Sprintf(`%s::text collate "C" <> %s::text`, stored, value)
	switch {
	case !sameType:
	case leaf.Kind == row.Base && slices.Contains(comparedByValue, leaf.Name):
		differs = fmt.Sprintf("%s::%s <> %s::%[2]s", stored, c.base, value)
	case c.Type.Name == "json":
		differs += fmt.Sprintf(" and %s::jsonb <> %s::jsonb", stored, given)
	case leaf.Modifier >= 0 && slices.Contains([]string{"varchar", "bpchar", "bit", "varbit"}, leaf.Name):
		// The cast cuts a value that is too long, where storing it drops only spaces.
		differs += fmt.Sprintf(` or translate(%s::text, ' "', '') collate "C" <> translate(%s::text, ' "', '')`, stored, given)
	}
	// Unlike IS DISTINCT FROM, this never casts a NULL, which a domain may refuse.
	return fmt.Sprintf("case num_nulls(%s, %s) when 0 then %s when 1 then true else false end", stored, given, differs)
}
