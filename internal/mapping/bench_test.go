package mapping

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/row"
)

// load is a table with records to cycle through.
type load struct {
	name    string
	columns []row.Column
	values  []string
}

func loads() []load {
	standard := load{
		name: "7 columns",
		columns: []row.Column{
			{Name: "event_id", Type: base(pgtype.TextOID), Key: true},
			{Name: "user_id", Type: base(pgtype.Int8OID)},
			{Name: "kind", Type: base(pgtype.TextOID)},
			{Name: "amount", Type: &row.Type{OID: pgtype.NumericOID, Modifier: 12<<16 | 2 + varlenaHeader}},
			{Name: "paid", Type: base(pgtype.BoolOID)},
			{Name: "created_at", Type: base(pgtype.TimestamptzOID)},
			{Name: "note", Type: base(pgtype.TextOID)},
		},
		values: []string{`{"event_id":"6f9619ff8b86d011b42d00c04fc964ff","user_id":48213977,"kind":"purchase","amount":1299.95,` +
			`"paid":true,"created_at":"2026-03-01T12:34:56.789Z","note":"leave the parcel with the neighbour at number twelve, please"}`},
	}
	document := load{
		name:    "2 KB jsonb",
		columns: []row.Column{{Name: "id", Type: base(pgtype.UUIDOID), Key: true}, {Name: "body", Type: base(pgtype.JSONBOID)}},
		values: []string{`{"id":"6f9619ff-8b86-d011-b42d-00c04fc964ff","body":{"items":[` +
			strings.Repeat(`{"sku":"A-1001","count":3,"price":19.95,"tags":["new","sale"]},`, 32) + `null]}}`},
	}
	return []load{standard, wideLoad(50), wideLoad(300), document}
}

// wideLoad leaves a different tenth of the fields out of each record.
func wideLoad(width int) load {
	oids := []uint32{pgtype.TextOID, pgtype.Int4OID, pgtype.Float8OID, pgtype.DateOID}
	samples := []string{`"some text"`, "12345", "0.25", `"2026-03-01"`}
	l := load{name: fmt.Sprint(width, " columns")}
	for i := range width {
		l.columns = append(l.columns, row.Column{Name: fmt.Sprint("field_", i), Type: base(oids[i%len(oids)])})
	}
	for absent := range 10 {
		var fields []string
		for i := range width {
			if i%10 != absent {
				fields = append(fields, fmt.Sprintf(`"field_%d":%s`, i, samples[i%len(samples)]))
			}
		}
		l.values = append(l.values, "{"+strings.Join(fields, ",")+"}")
	}
	return l
}

// appender returns a function that encodes the load's next record.
func (l load) appender(tb testing.TB) func() {
	e := newPlan(tb, config.Route{}, l.columns...).NewEncoder()
	var records []*kgo.Record
	for _, value := range l.values {
		records = append(records, &kgo.Record{Value: []byte(value)})
	}
	ctx, r, next := tb.Context(), []byte(nil), 0
	return func() {
		var err error
		if r, err = e.Append(ctx, r[:0], records[next%len(records)]); err != nil {
			tb.Fatal(err)
		}
		next++
	}
}

func TestCommonRecordsAllocateNothing(t *testing.T) {
	for _, l := range loads() {
		appendNext := l.appender(t)
		for range l.values {
			appendNext()
		}
		if n := testing.AllocsPerRun(50, appendNext); n != 0 {
			t.Errorf("%s: %v allocations a record", l.name, n)
		}
	}
}

func BenchmarkAppend(b *testing.B) {
	for _, l := range loads() {
		b.Run(l.name, func(b *testing.B) {
			appendNext := l.appender(b)
			b.SetBytes(int64(len(l.values[0])))
			b.ReportAllocs()
			for b.Loop() {
				appendNext()
			}
		})
	}
}
