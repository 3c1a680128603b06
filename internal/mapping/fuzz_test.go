package mapping

import (
	"bytes"
	"math/big"
	"reflect"
	"testing"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/row"
)

func FuzzParseSource(f *testing.F) {
	for _, text := range []string{"value.a.b[0]", `key["a""b"].'c'`, "header.x.y", "kafka.offset"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		source, err := ParseSource(text)
		if err != nil {
			return
		}
		if again, err := ParseSource(source.String()); err != nil || !reflect.DeepEqual(again, source) {
			t.Fatalf("%q is written as %q, which reads as %v, %v", text, source, again, err)
		}
	})
}

func FuzzDecimal(f *testing.F) {
	for _, text := range []string{"0", "-1.50e3", ".5", "99.95", "1e-60", "0e-70", "7e90"} {
		f.Add(text, uint8(1))
	}
	f.Fuzz(func(t *testing.T, text string, places uint8) {
		var d decimal
		if d.parse([]byte(text)) != nil || d.form != finite || max(d.point, d.scale, len(text)) > 500 {
			return
		}
		want, ok := new(big.Rat).SetString(string(trimSpace([]byte(text))))
		if !ok {
			t.Fatalf("%q is taken for a number", text)
		}
		check := func() {
			written := numericText(nil, appendNumeric(nil, &d))
			if got, ok := new(big.Rat).SetString(string(written)); !ok || got.Cmp(want) != 0 {
				t.Fatalf("%q at scale %d became %s, want %s", text, d.scale, written, want)
			}
		}
		check()
		d.round(int(places))
		want.SetString(want.FloatString(int(places)))
		check()
	})
}

// fuzzStrings checks that any string is either rejected, or gives a cell whose
// text is valid and gives the same cell again.
func fuzzStrings(f *testing.F, entry config.Column, types []*row.Type, seeds ...string) {
	for _, text := range seeds {
		f.Add(text)
	}
	entry.From = "header.h"
	var encoders []*Encoder
	for _, typ := range types {
		route := config.Route{TimeZone: zone(f, "America/New_York"), Columns: map[string]config.Column{"v": entry}}
		encoders = append(encoders, newPlan(f, route, row.Column{Name: "v", Type: typ}).NewEncoder())
	}
	record := func(text []byte) *kgo.Record {
		return &kgo.Record{Value: []byte("{}"), Headers: []kgo.RecordHeader{{Key: "h", Value: text}}}
	}
	f.Fuzz(func(t *testing.T, input string) {
		for _, e := range encoders {
			r, rejected := encode(t, e, record(append([]byte{}, input...)))
			if rejected != nil {
				continue
			}
			text := e.plan.Columns[0].AppendText([]byte{}, row.Cell(r).Value())
			if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
				t.Fatalf("%q became %q, which Postgres cannot take", input, text)
			}
			if again, rejected := encode(t, e, record(text)); rejected != nil || !bytes.Equal(again, r) {
				t.Fatalf("%q became %q, which gives %q and not %q (%v)", input, text, again, r, rejected)
			}
		}
	})
}

func FuzzDatesAndTimes(f *testing.F) {
	types := []*row.Type{base(pgtype.DateOID), base(pgtype.TimestampOID), base(pgtype.TimestamptzOID), base(pgtype.TimeOID), base(pgtype.TimetzOID)}
	fuzzStrings(f, millis, types, "2026-03-01T05:30:00.1234567+05:30", "Sun, 01 Mar 2026 2:30 pm GMT", "25/03/2026",
		"20260301T235960Z", "0001-01-01 24:00 BC", "2026-03-01 02:30 Europe/Paris", "-1772323200.5", "-infinity")
}

func FuzzScalars(f *testing.F) {
	types := []*row.Type{
		base(pgtype.Int2OID), base(pgtype.Int8OID), base(pgtype.NumericOID), base(pgtype.Float4OID), base(pgtype.Float8OID),
		base(pgtype.BoolOID), base(pgtype.UUIDOID), base(pgtype.IntervalOID), base(pgtype.TextOID),
	}
	fuzzStrings(f, millis, types, "-12.50e3", "NaN", "off", "{6F9619FF-8B86-D011-B42D-00C04FC964FF}", "PT1.5S")
}

func FuzzLiterals(f *testing.F) {
	date, name := base(pgtype.DateOID), base(pgtype.NameOID)
	dates := &row.Type{Kind: row.Range, Elem: date}
	types := []*row.Type{
		{Kind: row.Array, Elem: name}, {Kind: row.Array, Elem: dates}, dates, {Kind: row.Multirange, Elem: dates},
		{Kind: row.Composite, Attributes: []row.Attribute{{Name: "a", Type: name}, {Name: "b", Type: base(pgtype.TextOID)}}},
	}
	fuzzStrings(f, config.Column{}, types, `[0:1]={ a\,b ,"c\"", NULL}`, `{"[2026-03-01,)",empty}`, `{(,2026-03-01]}`, `("a""b",)`)
}

func FuzzBytea(f *testing.F) {
	for _, text := range []string{`\x00 ff`, `a\\\001`, "AP8=", "0x0f"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, parse := range []func(dst, text []byte) ([]byte, bool){appendByteaInput, appendHex, appendBase64} {
			if out, ok := parse([]byte("x"), text); ok && (out[0] != 'x' || len(out) > 1+len(text)) {
				t.Fatalf("%q became %q", text, out)
			}
		}
	})
}

func FuzzRecords(f *testing.F) {
	f.Add([]byte(`{"Id":"a","doc":{"s":"\\u0000"},"list":[[{"n":1.5}],[null]],"pairs":{"a":1},"in":{"a":[2]}}`))
	item := &row.Type{Kind: row.Composite, Attributes: []row.Attribute{{Name: "n", Type: base(pgtype.NumericOID)}}}
	e := newPlan(f, from("deep", "value.in.a[0]"),
		row.Column{Name: "id", Type: base(pgtype.TextOID), Key: true}, row.Column{Name: "doc", Type: base(pgtype.JSONBOID)},
		row.Column{Name: "list", Type: &row.Type{Kind: row.Array, Elem: item}}, row.Column{Name: "pairs", Type: &row.Type{Name: "hstore"}},
		row.Column{Name: "deep", Type: base(pgtype.TextOID)},
	).NewEncoder()
	f.Fuzz(func(t *testing.T, value []byte) {
		rec := &kgo.Record{Value: append([]byte{}, value...)}
		got := show(t, e, rec)
		if fresh := show(t, e.plan.NewEncoder(), rec); got != fresh || !utf8.ValidString(got) || bytes.IndexByte([]byte(got), 0) >= 0 {
			t.Fatalf("%q gave %q after other records, and %q alone", value, got, fresh)
		}
	})
}
