package rowsql

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// Ordinal is the name of the column that numbers an input's rows from 0.
const Ordinal = `"oncesink ordinal"`

// Input is a row set as a subquery, with the table's column names and one array parameter a column.
type Input struct {
	SQL    string
	values [][]byte
	oids   []uint32
	// KeySQL is SQL with the key's columns only, so that no other value is parsed.
	KeySQL string
}

// Input encodes the rows as a statement's parameters.
func (t *Binding) Input(set Set) Input {
	var in Input
	var selected []string
	arrays := make([][]byte, len(set.Sent))
	for i, sent := range set.Sent {
		if !sent {
			continue
		}
		c := t.Planned[i]
		element, array, cast := c.Type.OID, c.ArrayOID, ""
		if !t.Layout.Columns[i].Binary {
			element, array, cast = pgtype.TextOID, pgtype.TextArrayOID, "::"+c.Base
		}
		// Dimensions, "may hold NULL", element type, length, lower bound.
		for _, word := range []uint32{1, 1, element, uint32(len(set.Rows)), 1} {
			arrays[i] = binary.BigEndian.AppendUint32(arrays[i], word)
		}
		in.oids = append(in.oids, array)
		selected = append(selected, fmt.Sprintf("unnest($%d)%s as %s", len(in.oids), cast, pg.Quote(c.Name)))
	}
	sizes := make([]int, len(arrays))
	for _, r := range set.Rows {
		for i, cell := range set.cells(r) {
			sizes[i] += len(cell)
		}
	}
	for i, size := range sizes {
		arrays[i] = slices.Grow(arrays[i], size)
	}
	for _, r := range set.Rows {
		for i, cell := range set.cells(r) {
			arrays[i] = append(arrays[i], cell...)
		}
	}
	in.values = slices.DeleteFunc(arrays, func(array []byte) bool { return array == nil })
	subquery := func(columns []string) string {
		return fmt.Sprintf("(select %s, generate_series(0, %d) as %s) as input", strings.Join(columns, ", "), len(set.Rows)-1, Ordinal)
	}
	in.SQL, in.KeySQL = subquery(selected), subquery(selected[:t.Layout.KeyColumns])
	return in
}

var allBinary = []int16{pgx.BinaryFormatCode}

// Run executes a statement that reads the input. Results come in binary.
func (in Input) Run(ctx context.Context, conn *pgx.Conn, sql string) *pgconn.Result {
	return in.Stream(ctx, conn, sql).Read()
}

// Stream is run for a result that is read row by row.
func (in Input) Stream(ctx context.Context, conn *pgx.Conn, sql string) *pgconn.ResultReader {
	return conn.PgConn().ExecParams(ctx, sql, in.values, in.oids, allBinary, allBinary)
}

// Queue adds a statement that reads the input to a batch.
func (in Input) Queue(batch *pgconn.Batch, sql string) {
	batch.ExecParams(sql, in.values, in.oids, allBinary, allBinary)
}

// ReadOrdinal decodes an ordinal of a result.
func ReadOrdinal(value []byte) int { return int(binary.BigEndian.Uint32(value)) }

// WantedKey names the i-th part of a computed key.
func WantedKey(i int) string { return pg.Quote(fmt.Sprint("oncesink key ", i)) }

// KeySelection computes the key's parts from a row of the table or of an input.
func KeySelection(k catalog.Key) string {
	selected := make([]string, len(k.Parts))
	for i, part := range k.Parts {
		selected[i] = part.SQL() + " as " + WantedKey(i)
	}
	return strings.Join(selected, ", ")
}

// KeyMatches is the condition under which the key of "wanted" equals the given parts.
func KeyMatches(k catalog.Key, part func(i int) string) string {
	conditions := make([]string, len(k.Parts))
	for i, p := range k.Parts {
		conditions[i] = p.Equal(part(i), "wanted."+WantedKey(i))
	}
	return strings.Join(conditions, " and ")
}

// WantedSQL returns the input with its key's parts computed.
func (t *Binding) WantedSQL(in Input) string {
	return fmt.Sprintf("(select input.*, %s from %s)", KeySelection(t.Key), in.SQL)
}

// InsertIntoSQL starts an INSERT that, like COPY, takes the values that it is given for identity columns.
func (t *Binding) InsertIntoSQL(names []string) string {
	return fmt.Sprintf("insert into %s (%s) overriding system value", t.Name, pg.QuoteList(names))
}

// InsertSQL inserts all of an input.
func (t *Binding) InsertSQL(set Set, in Input) string {
	names := t.Names(set.Sent)
	return fmt.Sprintf("%s select %s from %s", t.InsertIntoSQL(names), pg.QuoteList(names), in.SQL)
}

// Parameters lists the input's arrays, one for each column that is sent.
func (in Input) Parameters() string {
	return strings.Join(slice.Map(slice.Indexes(len(in.oids)), func(i int) string { return fmt.Sprint("$", i+1) }), ", ")
}
