package sink

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/fold"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// stateReader reads, within one transaction, what a table with keep: last has under keys.
type stateReader struct {
	*locator
	conn *pgx.Conn
	// id is the table's in oncesink.changed_tables, or 0 where it has none.
	id    int32
	rules fold.Rules
}

// A table that has taken another's name, and has rows, is a copy of it. An empty one starts afresh.
const changedTableSQL = `select id, floor, table_oid = $2::oid and table_name = $1 from oncesink.changed_tables
	where table_oid = $2::oid or table_name = $1 and exists(select from %s) order by table_oid = $2::oid desc, id desc limit 1`

// newStateReader also reports whether the table is registered as it now is.
func newStateReader(ctx context.Context, conn *pgx.Conn, table *locator) (s *stateReader, registered bool, err error) {
	s = &stateReader{locator: table, conn: conn, rules: fold.Rules{Soft: table.KeepLast.SoftDelete != ""}}
	var floor []byte
	err = conn.QueryRow(ctx, fmt.Sprintf(changedTableSQL, table.Name), table.Name, table.OID).Scan(&s.id, &floor, &registered)
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return nil, false, &blamelessError{fmt.Errorf("read oncesink.changed_tables: %w", err)}
	}
	s.rules.Floor = fold.ParseStamp(floor)
	return s, registered, nil
}

// stateQuery says what read does beside reading.
type stateQuery struct {
	// lock keeps the rows that are found as they are until the transaction ends.
	lock bool
	// everyKey also reports keys with nothing stored, for their text.
	everyKey bool
}

// keyTextSQL is the text of the key of "wanted".
func (s *stateReader) keyTextSQL() string {
	return s.KeepLast.KeyText(func(i int) string { return "wanted." + rowsql.WantedKey(i) })
}

func (s *stateReader) versionSQL() string {
	if len(s.KeepLast.Version) == 0 {
		return "null::text"
	}
	values := strings.Join(slice.Map(s.KeepLast.Version, func(c catalog.VersionColumn) string { return "stored." + pg.Quote(c.Name) + "::text" }), ", ")
	return fmt.Sprintf("case when num_nonnulls(%s) > 0 then json_build_array(%[1]s)::text end", values)
}

// read calls found with the position of each row whose key has a state. The key's text is given only for everyKey.
// A deleted key's entry is looked for only where there is no row that oncesink wrote.
func (s *stateReader) read(ctx context.Context, rows []row.Row, q stateQuery, found func(at int, keyText string, state fold.State)) error {
	if len(rows) == 0 {
		return nil
	}
	in, own := s.Input(rowsql.Leading(rows, s.Layout.KeyColumns)), s.ownProbe()
	lock, text, filter := "", "null::text", "where live.found or gone.position is not null"
	if q.lock {
		lock = "for no key update"
	}
	if q.everyKey {
		text, filter = s.keyTextSQL(), ""
	}
	result := in.Stream(ctx, s.conn, fmt.Sprintf(`select wanted.%s, %s, live.found, live.position, live.version, gone.position, gone.version
		from %s as wanted
		left join lateral (select true as found, stored.%s as position, %s as version from %s as stored where %s offset 0 %s) as live on true
		left join lateral (select position, version from oncesink.deleted_keys
			where live.position is null and table_id = %d and key = %s offset 0) as gone on true %s`,
		rowsql.Ordinal, text, s.WantedSQL(in), row.PositionColumn, s.versionSQL(), own.table, own.condition, lock, s.id, s.keyTextSQL(), filter))
	for result.NextRow() {
		v := result.Values()
		found(rowsql.ReadOrdinal(v[0]), string(v[1]), fold.State{
			Row:     fold.Entry{Exists: v[2] != nil, Stamp: fold.ParseStamp(v[3]), Version: fold.Version{Text: string(v[4])}},
			Deleted: fold.Entry{Exists: v[5] != nil, Stamp: fold.ParseStamp(v[5]), Version: fold.Version{Text: string(v[6])}},
		})
	}
	_, err := result.Close()
	return err
}

// versionOf returns the version that a change brings, not yet ranked.
func (s *stateReader) versionOf(c Change) fold.Version {
	if !c.Effect.Versioned {
		return fold.Version{}
	}
	values := make([]string, len(s.KeepLast.Version))
	for i, cell := range s.Cells(c.Row) {
		if field := &s.Layout.Columns[i]; field.Version {
			at := slices.IndexFunc(s.KeepLast.Version, func(v catalog.VersionColumn) bool { return v.Name == field.Name })
			values[at] = string(field.AppendText(nil, cell.Value()))
		}
	}
	text, _ := json.Marshal(values) // strings always encode
	return fold.Version{Text: string(text)}
}

// rank has Postgres put the versions in order, since only it knows how their types and collations compare.
func (s *stateReader) rank(ctx context.Context, versions []*fold.Version) error {
	versions = slices.DeleteFunc(versions, func(v *fold.Version) bool { return v.Text == "" })
	if len(versions) == 0 {
		return nil
	}
	order := make([]string, len(s.KeepLast.Version))
	for i, c := range s.KeepLast.Version {
		order[i] = fmt.Sprintf("(version ->> %d)::%s nulls first", i, c.Type)
	}
	texts := "[" + strings.Join(slice.Map(versions, func(v *fold.Version) string { return v.Text }), ",") + "]"
	result := s.conn.PgConn().ExecParams(ctx, fmt.Sprintf(`select (number - 1)::int, dense_rank() over (order by %s)::int
		from jsonb_array_elements($1::jsonb) with ordinality as versions (version, number)`, strings.Join(order, ", ")),
		[][]byte{[]byte(texts)}, nil, nil, []int16{pgx.BinaryFormatCode})
	for result.NextRow() {
		v := result.Values()
		versions[rowsql.ReadOrdinal(v[0])].Rank = int32(binary.BigEndian.Uint32(v[1]))
	}
	_, err := result.Close()
	return err
}

// keyChanges is the changes of one key, in the order in which they came, with what is stored under it.
type keyChanges struct {
	// key is the key's position among the batch's distinct keys.
	key     int
	text    string
	state   fold.State
	changes []fold.Change
}

// group returns the changes at the positions by key, in key order.
func (s *stateReader) group(b *Batch, positions []int) []keyChanges {
	order := slice.Map(positions, func(position int) uint64 { return uint64(b.keyOf[position])<<32 | uint64(position) })
	slices.Sort(order)
	topic := fold.Topic(b.Stream)
	changes := slice.Map(order, func(packed uint64) fold.Change {
		c := b.Changes[uint32(packed)]
		return fold.Change{Index: int(uint32(packed)), Effect: c.Effect, Stamp: fold.StampOf(topic, c.Record), Version: s.versionOf(c)}
	})
	keys := make([]keyChanges, 0, min(len(positions), b.Keys()))
	for from, to := 0, 0; from < len(order); from = to {
		for to < len(order) && order[to]>>32 == order[from]>>32 {
			to++
		}
		keys = append(keys, keyChanges{key: int(order[from] >> 32), changes: changes[from:to:to]})
	}
	return keys
}

// readStates gives the keys their states and ranks all versions. It leaves out the keys that assumeAbsent, unless it is nil, picks.
// It returns the keys with those merged that Postgres takes for one.
func (s *stateReader) readStates(ctx context.Context, b *Batch, keys []keyChanges, lock bool, assumeAbsent func(*keyChanges) bool) ([]keyChanges, error) {
	asked := slice.Indexes(len(keys))
	if assumeAbsent != nil {
		asked = slices.DeleteFunc(asked, func(at int) bool { return assumeAbsent(&keys[at]) })
	}
	rows := slice.Map(asked, func(at int) row.Row { return b.Key(keys[at].key) })
	err := s.read(ctx, rows, stateQuery{lock: lock, everyKey: !s.Key.Exact}, func(at int, text string, state fold.State) {
		keys[asked[at]].text, keys[asked[at]].state = text, state
	})
	if err != nil {
		return nil, err
	}
	if !s.Key.Exact {
		keys = mergeSpellings(keys)
	}
	if len(s.KeepLast.Version) == 0 {
		return keys, nil
	}
	var versions []*fold.Version
	for i := range keys {
		k := &keys[i]
		if k.state == (fold.State{}) && len(k.changes) == 1 {
			continue // there is nothing to compare it with
		}
		versions = append(versions, &k.state.Row.Version, &k.state.Deleted.Version)
		for j := range k.changes {
			versions = append(versions, &k.changes[j].Version)
		}
	}
	return keys, s.rank(ctx, versions)
}

func mergeSpellings(keys []keyChanges) (merged []keyChanges) {
	byText := map[string]int{}
	for _, k := range keys {
		at, known := byText[k.text]
		if !known {
			byText[k.text], merged = len(merged), append(merged, k)
			continue
		}
		merged[at].changes = append(merged[at].changes, k.changes...)
		slices.SortFunc(merged[at].changes, func(x, y fold.Change) int { return x.Index - y.Index })
	}
	return merged
}

// amongSet returns those of the named columns that an effect sets.
func (t *locator) amongSet(names []string, e *row.Effect) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		return !e.Sets[slices.IndexFunc(t.Planned, func(c catalog.Column) bool { return c.Name == name })]
	})
}

// differing returns, for each of the changes, the columns that it sets and in which its stored row has another value.
func (s *stateReader) differing(ctx context.Context, b *Batch, positions []int, ignored []string) ([][]string, error) {
	if len(positions) == 0 {
		return nil, nil
	}
	opts := LookupOptions{Compare: true, Ignored: append(slices.Clip(ignored), row.PositionColumn)}
	found, err := lookup(ctx, s.conn, s.locator, b.rows(positions), opts)
	if err != nil {
		return nil, err
	}
	differs := make([][]string, len(positions))
	for i, position := range positions {
		differs[i] = s.amongSet(found[i].Differs, b.Changes[position].Effect)
	}
	// The lookup's savepoint would hide the caller's.
	_, err = s.conn.Exec(ctx, rowsql.ReleaseSQL)
	return differs, err
}
