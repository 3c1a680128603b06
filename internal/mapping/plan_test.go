package mapping

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/row"
)

func textColumns(names ...string) []row.Column {
	var columns []row.Column
	for _, name := range names {
		columns = append(columns, row.Column{Name: name, Type: base(pgtype.TextOID)})
	}
	return columns
}

// from makes a route from pairs of column and source.
func from(pairs ...string) config.Route {
	route := config.Route{Columns: map[string]config.Column{}}
	for pair := range slices.Chunk(pairs, 2) {
		route.Columns[pair[0]] = config.Column{From: pair[1]}
	}
	return route
}

// show encodes a record, and returns its cells as text or the reason for its rejection.
func show(t failer, e *Encoder, rec *kgo.Record) string {
	t.Helper()
	r, rejected := encode(t, e, rec)
	if rejected != nil {
		return "rejected: " + rejected.Error()
	}
	var cells []string
	for i := range e.plan.Columns {
		var cell row.Cell
		switch cell, r = r.Next(); {
		case cell.IsNull():
			cells = append(cells, "NULL")
		case cell.IsDefault():
			cells = append(cells, "DEFAULT")
		default:
			cells = append(cells, string(e.plan.Columns[i].AppendText(nil, cell.Value())))
		}
	}
	return strings.Join(cells, "|")
}

// expectRows takes pairs of value and row, all through one Encoder. A rejection matches by its start.
func expectRows(t *testing.T, plan *Plan, pairs ...string) {
	t.Helper()
	e := plan.NewEncoder()
	for pair := range slices.Chunk(pairs, 2) {
		got, want := show(t, e, &kgo.Record{Value: []byte(pair[0])}), pair[1]
		if got != want && (!strings.HasPrefix(want, "rejected") || !strings.HasPrefix(got, want)) {
			t.Errorf("%s gave %s, want %s", pair[0], got, want)
		}
	}
}

func TestNamesMatchExactlyFirstAndThenLoosely(t *testing.T) {
	expectRows(t, newPlan(t, config.Route{}, textColumns("order_id", "größe")...),
		`{"orderId":1,"GRÖßE":2}`, "1|2",
		`{"größe":2,"ORDER-ID":1}`, "1|2",
		`{"orderId":"a","OrderId":"b","order_id":"c","ORDERID":"d"}`, "c|NULL",
		`{"order_id":null,"orderId":"a"}`, "NULL|NULL",
		`{"orderId":"a","OrderId":"b"}`, `rejected: column "order_id": several fields`,
		`{"orderId":"a","OrderId":"b","OrderId":"c"}`, `rejected: column "order_id": several fields`,
		`{"order_id":"a","order_id":"b"}`, "b|NULL",
		`{"orderId":"a","orderId":"b"}`, "b|NULL",
		`{"order\u005fid":"a"}`, "a|NULL",
		`{}`, "NULL|NULL",
		`[1]`, "rejected: the record's value is of type array",
	)
}

func TestAFieldWithItsOwnColumnFillsNoOther(t *testing.T) {
	expectRows(t, newPlan(t, config.Route{}, textColumns("id", "_id")...), `{"_id":"a"}`, "NULL|a", `{"ID":"b"}`, "b|b")
}

func TestKeyColumnsComeFirstAndTakeNoDefault(t *testing.T) {
	columns := textColumns("v", "b", "serial", "a")
	columns[0].HasDefault, columns[1].HasDefault = true, true
	columns[1].Key, columns[2].Generated, columns[3].Key = true, true, true
	plan := newPlan(t, config.Route{}, columns...)
	if plan.KeyColumns != 2 {
		t.Errorf("%d key columns, want 2", plan.KeyColumns)
	}
	expectRows(t, plan,
		`{"a":1,"b":2,"serial":3}`, "2|1|DEFAULT",
		`{"a":1,"b":"","v":null}`, "|1|NULL",
		`{"a":1}`, `rejected: column "b": the record has no value`,
		`{"a":null,"b":2}`, `rejected: column "a": the value is null`,
	)
}

func TestPathsLeadIntoTheValue(t *testing.T) {
	route := from("city", "value.address.city", "zip", "value.address.zip", "sku", "value.items[1].sku", "odd", `value."a.b"`)
	columns := textColumns("city", "zip", "sku", "odd")
	columns[1].HasDefault = true
	expectRows(t, newPlan(t, route, columns...),
		`{"address":{"zip":1,"city":"Zürich"},"items":[{},{"sku":"s"}],"a.b":true}`, "Zürich|1|s|true",
		`{"address":null,"items":[{"sku":"s"}],"city":"no"}`, "NULL|DEFAULT|NULL|NULL",
		`{"address":{"zip":null,"City":"Oslo"},"items":{"0":1,"1":{"sku":"no"}}}`, "Oslo|NULL|NULL|NULL",
	)
	expectRows(t, newPlan(t, from("v", "value[0]"), textColumns("v")...), `["a"]`, "a")
}

func TestSourcesOutsideTheValue(t *testing.T) {
	route := from("k", "key", "part", "key.id", "h", "header.trace.id", "none", "header.none",
		"topic", "kafka.topic", "p", "kafka.partition", "o", "kafka.offset", "at", "kafka.timestamp", "body", "value")
	plan := newPlan(t, route, textColumns("k", "part", "h", "none", "topic", "p", "o", "at", "body", "by_name")...)
	rec := &kgo.Record{
		Key: []byte(`{"id":7}`), Value: []byte(`[1]`), Topic: "orders", Partition: 3, Offset: 9, Timestamp: time.UnixMilli(1500),
		Headers: []kgo.RecordHeader{{Key: "trace.id", Value: []byte("old")}, {Key: "trace.id", Value: []byte("new")}},
	}
	if got, want := show(t, plan.NewEncoder(), rec), `{"id":7}|7|new|NULL|orders|3|9|1970-01-01T00:00:01.5Z|[1]|NULL`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	rec.Key, rec.Value = []byte("not JSON"), nil
	if _, err := plan.NewEncoder().Append(t.Context(), nil, rec); !errors.Is(err, decode.ErrSkip) {
		t.Errorf("a tombstone gave %v", err)
	}
}

func TestTheTopicIDFillsUUIDAndTextColumns(t *testing.T) {
	route := from("u", "kafka.topic_id", "s", "kafka.topic_id")
	e := newPlan(t, route, row.Column{Name: "u", Type: base(pgtype.UUIDOID), Key: true}, textColumns("s")[0]).NewEncoder()
	for want, id := range map[string][16]byte{
		"00000000-0000-0000-0000-000000000000": {},
		"ab000000-0000-0000-0000-000000000001": {0: 0xab, 15: 1},
	} {
		e.SetTopicID(id)
		if got := show(t, e, &kgo.Record{Value: []byte(`{}`)}); got != want+"|"+want {
			t.Errorf("got %s, want %s twice", got, want)
		}
	}
}

func TestByteaTakesPartsOfTheRecordAsTheyCame(t *testing.T) {
	route := from("k", "key", "h", "header.h", "v", "value")
	route.Format = config.FormatText
	bytea := base(pgtype.ByteaOID)
	plan := newPlan(t, route, row.Column{Name: "k", Type: bytea}, row.Column{Name: "h", Type: bytea}, row.Column{Name: "v", Type: bytea})
	rec := &kgo.Record{Key: []byte{0xff}, Value: []byte(`\x`), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte{0, 0xfe}}}}
	if got, want := show(t, plan.NewEncoder(), rec), `\xff|\x00fe|\x5c78`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestUnmappedFieldsAreReportedUnderBoundedNames(t *testing.T) {
	counts := map[string]int{}
	plan, err := tryPlan(t, from("city", "value.address.city"), textColumns("user_id", "city"), func(name string) { counts[name]++ })
	must(t, err)
	record := `{"userId":1,"extra":2,"address":{"zip":3}}`
	expectRows(t, plan, record, "1|NULL", record, "1|NULL")
	if len(counts) != 2 || counts["extra"] == 0 || counts["address.zip"] == 0 {
		t.Errorf("reported %v, want only extra and address.zip", counts)
	}
	var pairs []string
	for i := range 2 * maxCachedFields {
		pairs = append(pairs, fmt.Sprintf(`{"f%d":0,"%sUserId":1}`, i, strings.Repeat("_", i%300)), "1|NULL")
	}
	expectRows(t, plan, pairs...)
	if len(counts) != maxUnmappedNames+1 || counts[OtherFields] != 2*maxCachedFields-maxUnmappedNames+2 {
		t.Errorf("reported %d names, and %d other fields", len(counts), counts[OtherFields])
	}
}

func TestAPlanThatCannotWorkSaysWhatToDo(t *testing.T) {
	text := base(pgtype.TextOID)
	for want, c := range map[string]struct {
		route  config.Route
		column row.Column
	}{
		"set key to":       {config.Route{}, row.Column{Name: "v", Type: text, Generated: true, Key: true}},
		"remove its entry": {from("v", "value.v"), row.Column{Name: "v", Type: text, Generated: true}},
		"a source is":      {from("v", "address.city"), row.Column{Name: "v", Type: text}},
		"{line: value}":    {config.Route{Format: config.FormatText}, row.Column{Name: "v", Type: text}},
		"round: true":      {config.Route{}, row.Column{Name: "v", Type: &row.Type{OID: pgtype.IntervalOID, Modifier: 3}, Key: true}},
	} {
		if _, err := tryPlan(t, c.route, []row.Column{c.column}, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestParseSource(t *testing.T) {
	for text, want := range map[string]string{
		"value": "value", " key.a ": "key.a", "value.a.b[0][12].c d": "value.a.b[0][12].c d", "kafka.offset": "kafka.offset",
		`value["a.b"]`: `value."a.b"`, `value.'it''s'.""`: `value."it's".""`, "header.a.b": `header."a.b"`,
		"change.op": "change.op", "change.before.a[0]": "change.before.a[0]", "change.op.a": "", "change": "", "change.after": "",
		"": "", "values": "", "kafka.key": "", "header": "", "header.": "", "header[0]": "", "value.": "", "value..a": "",
		"value[-1]": "", "value[0": "", "value[a]": "", `value."a`: "", `value."a"b`: "",
	} {
		source, err := ParseSource(text)
		if (err != nil) != (want == "") || source.String() != want {
			t.Errorf("%q gave %q, %v; want %q", text, source, err, want)
		}
	}
}
