package mapping

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/row"
	"oncesink/test/testservers"
)

func TestMain(m *testing.M) { testservers.Main(m) }

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func base(oid uint32) *row.Type { return &row.Type{OID: oid, Modifier: -1, Delimiter: ','} }

func zone(t failer, name string) *time.Location {
	t.Helper()
	location, err := time.LoadLocation(name)
	must(t, err)
	return location
}

func tryPlan(t failer, route config.Route, columns []row.Column, unmapped func(string)) (*Plan, error) {
	t.Helper()
	if route.Format == "" {
		route.Format = config.FormatJSON
	}
	if route.Envelope == "" {
		route.Envelope = config.EnvelopeNone
	}
	decoder, err := decode.NewDecoder(route, config.Limits{RecordBytes: 8 << 20}, nil)
	must(t, err)
	return NewPlan(route, columns, decoder, unmapped)
}

func newPlan(t failer, route config.Route, columns ...row.Column) *Plan {
	t.Helper()
	plan, err := tryPlan(t, route, columns, nil)
	must(t, err)
	return plan
}

// encode returns the row of a record, or the reason for which it is rejected.
func encode(t failer, e *Encoder, rec *kgo.Record) (row.Row, *decode.RejectError) {
	t.Helper()
	const before = "earlier rows"
	out, err := e.Append(context.Background(), []byte(before), rec)
	var rejected *decode.RejectError
	if !errors.As(err, &rejected) {
		must(t, err)
	}
	if string(out[:len(before)]) != before || rejected != nil && len(out) != len(before) {
		t.Fatalf("Append changed what came before it: %q", out)
	}
	return out[len(before):], rejected
}

// encodeField plans a table of the one column v, and encodes {"v": field}.
func encodeField(t failer, route config.Route, column row.Column, field string) (*Planned, row.Cell, *decode.RejectError) {
	t.Helper()
	column.Name = "v"
	plan := newPlan(t, route, column)
	r, rejected := encode(t, plan.NewEncoder(), &kgo.Record{Value: []byte(`{"v":` + field + `}`)})
	return &plan.Columns[0], row.Cell(r), rejected
}

// server has two sessions on one database. Cells go to one whose settings would
// spoil any that depended on them; the other is Postgres's own reading of text.
type server struct {
	ours, oracle *pgx.Conn
	types        map[string]*row.Type
}

func newServer(t *testing.T, setup string) *server {
	t.Helper()
	url := testservers.Database(t)
	connect := func(sql string) *pgx.Conn {
		conn, err := pgx.Connect(t.Context(), url)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
		_, err = conn.Exec(t.Context(), sql)
		must(t, err)
		return conn
	}
	return &server{
		ours:   connect("set timezone = 'Pacific/Chatham'; set datestyle = 'SQL, DMY'"),
		oracle: connect("set timezone = 'UTC'; " + setup),
		types:  map[string]*row.Type{},
	}
}

// typeOf describes a type that is given in SQL.
func (s *server) typeOf(t failer, name string) *row.Type {
	t.Helper()
	if s.types[name] == nil {
		statement, err := s.oracle.PgConn().Prepare(context.Background(), "", "select null::"+name, nil)
		must(t, err)
		s.types[name] = s.describe(t, statement.Fields[0].DataTypeOID, statement.Fields[0].TypeModifier)
	}
	return s.types[name]
}

func (s *server) describe(t failer, oid uint32, modifier int32) *row.Type {
	described := &row.Type{OID: oid, Modifier: modifier}
	var kind, delimiter string
	var element uint32
	var names []string
	var oids []uint32
	var modifiers []int32
	must(t, s.oracle.QueryRow(context.Background(), `
		select typname, case typcategory when 'A' then 'a' else typtype::text end, typdelim::text,
			coalesce(r.rngsubtype, m.rngtypid, typelem), a.*
		from pg_type t
		left join pg_range r on r.rngtypid = t.oid
		left join pg_range m on m.rngmultitypid = t.oid,
		lateral (select array_agg(attname::text order by attnum), array_agg(atttypid order by attnum), array_agg(atttypmod order by attnum)
			from pg_attribute where attrelid = typrelid and attnum > 0) a
		where t.oid = $1`, oid).Scan(&described.Name, &kind, &delimiter, &element, &names, &oids, &modifiers))
	described.Kind = map[string]row.Kind{"a": row.Array, "e": row.Enum, "r": row.Range, "m": row.Multirange, "c": row.Composite}[kind]
	described.Delimiter = delimiter[0]
	if described.Kind == row.Array || described.Kind == row.Range || described.Kind == row.Multirange {
		described.Elem, described.Modifier = s.describe(t, element, modifier), -1
	}
	for i, name := range names {
		described.Attributes = append(described.Attributes, row.Attribute{Name: name, Type: s.describe(t, oids[i], modifiers[i])})
	}
	return described
}

// reading is what Postgres makes of an input. Binary output compares across sessions.
type reading struct {
	binary, text string
	refused      bool
}

func (r reading) String() string { return r.text }

func (s *server) read(t failer, conn *pgx.Conn, typeName string, input []byte, format int16) reading {
	t.Helper()
	result := conn.PgConn().ExecParams(context.Background(), fmt.Sprintf("select $1::%s, $1::%[1]s", typeName),
		[][]byte{append([]byte{}, input...)}, []uint32{s.typeOf(t, typeName).OID}, []int16{format},
		[]int16{pgx.BinaryFormatCode, pgx.TextFormatCode}).Read()
	if refusal := (*pgconn.PgError)(nil); errors.As(result.Err, &refusal) && refusal.Code[:2] == "22" {
		return reading{text: "refused: " + refusal.Message, refused: true}
	}
	must(t, result.Err)
	return reading{binary: string(result.Rows[0][0]), text: string(result.Rows[0][1])}
}

// agree checks that a cell, as it is and through AppendText, reads as the text does.
func (s *server) agree(t failer, typeName string, column *Planned, cell row.Cell, text string) {
	t.Helper()
	want := s.read(t, s.oracle, typeName, []byte(text), pgx.TextFormatCode)
	asText := column.AppendText(nil, cell.Value())
	if got := s.read(t, s.ours, typeName, asText, pgx.TextFormatCode); got.binary != want.binary || got.refused != want.refused {
		t.Fatalf("%s: the text %q reads as %s, and %q as %s", typeName, asText, got, text, want)
	}
	if !column.Binary {
		return
	}
	if got := s.read(t, s.ours, typeName, cell.Value(), pgx.BinaryFormatCode); got.binary != want.binary || got.refused != want.refused {
		t.Fatalf("%s: the cell %x reads as %s, and %q as %s", typeName, cell.Value(), got, text, want)
	}
}
