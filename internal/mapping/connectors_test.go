package mapping

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/row"
)

// These values are written from the source and the documentation of Debezium's connectors. The end-to-end tests have real captures.

// changeCase is a field of a change. Its schema is a Connect type and name; bare is set where it must land without one too.
type changeCase struct {
	typ, schema, field, want, reject string
	entry                            config.Column
	bare                             bool
}

func (c changeCase) events() map[string]string {
	payload := `{"op":"c","source":{},"after":{"v":` + c.field + `}}`
	if c.schema == "" {
		return map[string]string{"document": `{"op":"c","source":{},"after":` + strconv.Quote(`{"v": `+c.field+`}`) + `}`}
	}
	declared := c.schema
	if kind, name, ok := strings.Cut(c.schema, " "); ok {
		declared = fmt.Sprintf(`"type":%q,"name":"io.debezium.%s"`, kind, name)
	}
	events := map[string]string{"schema": `{"schema":{"type":"struct","fields":[{"field":"after","type":"struct","fields":[{"field":"v",` +
		declared + `}]}]},"payload":` + payload + `}`}
	if c.bare {
		events["bare"] = payload
	}
	return events
}

func runChangeCases(t *testing.T, cases []changeCase) {
	s := newServer(t, testTypes)
	for _, c := range cases {
		for form, event := range c.events() {
			t.Run(form+" "+c.typ+" "+cmp.Or(c.want, c.reject), func(t *testing.T) {
				route := config.Route{Envelope: config.EnvelopeDebezium, TimeZone: zone(t, "UTC"), Columns: map[string]config.Column{"v": c.entry}}
				plan := newPlan(t, route, row.Column{Name: "v", Type: s.typeOf(t, c.typ)})
				r, rejected := encode(t, plan.NewEncoder(), &kgo.Record{Value: []byte(event)})
				switch {
				case rejected != nil && (c.reject == "" || !strings.Contains(rejected.Reason, c.reject)):
					t.Fatalf("rejected: %v", rejected)
				case rejected != nil:
				case c.reject != "":
					t.Fatalf("accepted as %q", r)
				case s.read(t, s.oracle, c.typ, []byte(c.want), pgx.TextFormatCode).refused:
					t.Fatalf("Postgres refuses %q", c.want)
				default:
					s.agree(t, c.typ, &plan.Columns[0], row.Cell(r), c.want)
				}
			})
		}
	}
}

func TestDebeziumTimesInEveryMode(t *testing.T) {
	const (
		date  = `"year":-43,"month":3,"day":15,"specialValue":null`
		clock = `"hour":13,"minute":14,"second":15,"nanos":500000000,"precision":6`
	)
	days := config.Column{Epoch: config.EpochDays}
	runChangeCases(t, []changeCase{
		{typ: "date", schema: "int32 time.Date", field: `-2147472692`, entry: days, bare: true, want: "infinity"},
		{typ: "timestamp", schema: "int64 time.Timestamp", field: `9223372036825200`, entry: millis, bare: true, want: "infinity"},
		{typ: "timestamp", schema: "int64 time.Timestamp", field: `-9223372036832400`, entry: millis, bare: true, want: "-infinity"},
		{typ: "timestamp", schema: "int64 time.MicroTimestamp", field: `9223372036825200`, want: "2262-04-11 23:47:16.8252"},
		{typ: "timestamp", schema: "int64 time.NanoTimestamp", field: `9223372036854775807`, want: "infinity"},
		{typ: "date", schema: "string time.IsoDate", field: `"-0043-03-15Z"`, bare: true, want: "0044-03-15 BC"},
		{typ: "date", schema: "string time.IsoDate", field: `"0000-02-29Z"`, bare: true, want: "0001-02-29 BC"},
		{typ: "date", schema: "string time.IsoDate", field: `"-5877611-06-21Z"`, bare: true, want: "infinity"},
		{typ: "date", schema: "string time.IsoDate", field: `"-5877611-06-22Z"`, bare: true, want: "-infinity"},
		{typ: "time", schema: "string time.IsoTime", field: `"13:14:15.5Z"`, bare: true, want: "13:14:15.5"},
		{typ: "timestamp", schema: "string time.IsoTimestamp", field: `"+12000-01-01T00:00:00Z"`, bare: true, want: "12000-01-01"},
		{typ: "timestamp", schema: "string time.IsoTimestamp", field: `"+294247-01-10T04:00:25.2Z"`, bare: true, want: "infinity"},
		{typ: "timestamp", schema: "string time.IsoTimestamp", field: `"-292275055-05-16T23:00:00Z"`, bare: true, want: "-infinity"},
		{
			typ: "timestamptz", schema: "string time.ZonedTimestamp",
			field: `"0000-01-01T00:00:00Z"`, bare: true, want: "0001-01-01 00:00Z BC",
		},
		{
			typ: "interval", schema: "string time.Interval",
			field: `"P1Y2M-3DT4H5M6.78S"`, bare: true, want: "1 year 2 mons -3 days 4:05:06.78",
		},

		{typ: "date", schema: "struct time.StructuredDate", field: `{` + date + `}`, bare: true, want: "0044-03-15 BC"},
		{
			typ: "date", schema: "struct time.StructuredDate",
			field: `{"year":null,"specialValue":"NEGATIVE_INFINITY"}`, bare: true, want: "-infinity",
		},
		{
			typ: "date", schema: "struct time.StructuredDate",
			field: `{"year":0,"month":0,"day":0,"specialValue":null}`, bare: true, reject: "no such",
		},
		{typ: "time", schema: "struct time.StructuredTime", field: `{` + clock + `}`, bare: true, want: "13:14:15.5"},
		{
			typ: "timetz", schema: "struct time.StructuredZonedTime",
			field: `{"offsetSeconds":-19800,` + clock + `}`, bare: true, want: "13:14:15.5-5:30",
		},
		{
			typ: "timestamp", schema: "struct time.StructuredTimestamp",
			field: `{` + date + `,` + clock + `}`, bare: true, want: "0044-03-15 13:14:15.5 BC",
		},
		{
			typ: "timestamptz", schema: "struct time.StructuredZonedTimestamp", bare: true,
			field: `{"offsetSeconds":3600,` + date + `,` + clock + `}`, want: "0044-03-15 12:14:15.5Z BC",
		},
		{
			typ: "interval", schema: "struct time.StructuredDuration", bare: true,
			field: `{"years":-1,"months":-2,"days":3,"hours":-4,"minutes":-5,"seconds":-6,"nanos":-780000000}`, want: "-14 mons +3 days -4:05:06.78",
		},
	})
}

func TestDebeziumNumbersBytesAndMapsInEveryMode(t *testing.T) {
	const text = `"type":"string"`
	runChangeCases(t, []changeCase{
		{typ: "numeric", schema: text, field: `"NAN"`, bare: true, want: "NaN"},
		{typ: "numeric", schema: text, field: `"POSITIVE_INFINITY"`, bare: true, want: "Infinity"},
		{typ: "numeric[]", schema: `"type":"array"`, field: `["NEGATIVE_INFINITY","1.50"]`, bare: true, want: "{-Infinity,1.50}"},
		{typ: "money", schema: `"type":"double"`, field: `1.23456E3`, bare: true, want: "1234.56"},
		{typ: "bytea", schema: text, field: `"AP8Q"`, reject: "set encoding"},
		{typ: "bytea", schema: text, field: `"00ff10"`, reject: "set encoding"},
		{typ: "bytea", schema: text, field: `"-_8="`, entry: config.Column{Encoding: config.EncodingBase64}, bare: true, want: `\xfbff`},
		{typ: "bytea", schema: text, field: `"00ff10"`, entry: config.Column{Encoding: config.EncodingHex}, bare: true, want: `\x00ff10`},
		{typ: "hstore", schema: `"type":"map"`, field: `{"a":"1","b c":null}`, bare: true, want: `a=>1,"b c"=>NULL`},
	})
}

// geometryOf writes big-endian WKB of the words, then the coordinates, as Debezium's object.
func geometryOf(extensions string, words []uint32, coordinates ...float64) string {
	b := []byte{0}
	for _, word := range words {
		b = binary.BigEndian.AppendUint32(b, word)
	}
	for _, f := range coordinates {
		b = binary.BigEndian.AppendUint64(b, math.Float64bits(f))
	}
	return fmt.Sprintf(`{"wkb":%q,"srid":null,"extensions":%s}`, base64.StdEncoding.EncodeToString(b), extensions)
}

func TestDebeziumGeometry(t *testing.T) {
	const (
		geometry = `"type":"struct","name":"io.debezium.data.geometry.Geometry","fields":[{"field":"wkb","type":"bytes"}]`
		object   = `"type":"struct"`
	)
	square := []float64{2, 3, 2, 1, 0, 1, 0, 3, 2, 3}
	ring, line := []uint32{wkbPolygon, 1, 5}, []uint32{wkbLineString, 2}
	cases := []changeCase{
		{typ: "point", schema: geometry, field: geometryOf("null", []uint32{wkbPoint}, 0.1, -2), want: "(0.1,-2)"},
		{typ: "point[]", schema: `"type":"array"`, field: `[{"x":1,"y":-0.0}]`, want: `{"(1,-0)"}`},
		{typ: "box", schema: geometry, field: geometryOf(`{"type":"box"}`, ring, square...), want: "(2,3),(0,1)"},
		{typ: "box", schema: geometry, field: geometryOf("null", ring, square...), reject: "make the column geometry"},
		{typ: "polygon", schema: geometry, field: geometryOf(`{"type":"polygon"}`, ring, square...), want: "((2,3),(2,1),(0,1),(0,3))"},
		{typ: "polygon", schema: geometry, field: geometryOf("null", ring, square[:7]...), reject: "points"},
		{typ: "lseg", schema: geometry, field: geometryOf(`{"type":"lseg"}`, line, 1, 2, 3, 4), want: "[(1,2),(3,4)]"},
		{typ: "path", schema: geometry, field: geometryOf(`{"type":"path","closed":"true"}`, line, 1, 2, 3, 4), want: "((1,2),(3,4))"},
		{typ: "path", schema: geometry, field: geometryOf(`{"type":"path","closed":"false"}`, line, 1, 2, 3, 4), want: "[(1,2),(3,4)]"},
		{typ: "path", schema: geometry, field: `{"wkb":"AQ=="}`, reject: "well-known binary"},
		{typ: "circle", schema: object, field: `{"center":{"x":1.0,"y":2.0,"wkb":null,"srid":null},"radius":3.5}`, want: "<(1,2),3.5>"},
		{typ: "line", schema: object, field: `{"a":1.0,"b":-1.0,"c":0.5}`, want: "{1,-1,0.5}"},
		// MySQL's WKB has no SRID inside.
		{
			typ: "bytea", schema: geometry, field: `{"wkb":"AQEAAAAAAAAAAAD4PwAAAAAAAADA","srid":4326}`,
			want: `\x0101000020e6100000000000000000f83f00000000000000c0`,
		},
	}
	for i := range cases {
		cases[i].bare = true
	}
	runChangeCases(t, cases)
}

func TestSparseVectorsInEachFormOfAMap(t *testing.T) {
	column := row.Column{Type: &row.Type{Name: "sparsevec", Modifier: -1}}
	for _, entries := range []string{`[[4,2.0],[1,1.5]]`, `[{"key":4,"value":2.0},{"key":1,"value":1.5}]`, `{"4":2.0,"1":1.5}`} {
		_, cell, rejected := encodeField(t, config.Route{}, column, `{"dimensions":5,"vector":`+entries+`}`)
		if rejected != nil || string(cell.Value()) != "{4:2.0,1:1.5}/5" {
			t.Errorf("%s gives %q, %v", entries, cell, rejected)
		}
	}
}

func TestMySQLAndSQLServerValues(t *testing.T) {
	decimal := func(scale int) string {
		return fmt.Sprintf(`"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"%d"}`, scale)
	}
	micros := config.Column{Epoch: config.EpochMicros}
	runChangeCases(t, []changeCase{
		{typ: "smallint", schema: "int32 time.Year", field: `2155`, bare: true, want: "2155"},
		{typ: "mood", schema: "string data.Enum", field: `"sad"`, bare: true, want: "sad"},
		{typ: "text", schema: "string data.EnumSet", field: `"ok,sad"`, bare: true, want: "ok,sad"},
		{typ: "mood[]", schema: "string data.EnumSet", field: `"ok,sad"`, want: "{ok,sad}"},
		{typ: "text[]", schema: "string data.EnumSet", field: `""`, want: "{}"},
		{
			typ: "bit(10)", schema: `"type":"bytes","name":"io.debezium.data.Bits","parameters":{"length":"10"}`,
			field: `"AwI="`, want: "1000000011",
		},
		{typ: "numeric(20)", schema: decimal(0), field: `"AP//////////"`, want: "18446744073709551615"},
		{typ: "interval", schema: "int64 time.MicroTime", field: `-3020399000001`, entry: micros, bare: true, want: "-838:59:59.000001"},
		{typ: "interval", schema: "int64 time.MicroTime", field: `90000000000`, entry: micros, bare: true, want: "25:00:00"},
		{typ: "time", schema: "int64 time.MicroTime", field: `90000000000`, reject: "interval"},
		{
			typ: "timestamptz", schema: "string time.ZonedTimestamp",
			field: `"2026-03-01T12:00:00.1234567+05:30"`, bare: true, want: "2026-03-01 6:30:00.123457Z",
		},
		{typ: "time", schema: "int64 time.NanoTime", field: `47655123456700`, want: "13:14:15.123457"},
		{typ: "timestamp", schema: "int64 time.NanoTimestamp", field: `1772366401123456000`, want: "2026-03-01 12:00:01.123456"},
		{typ: "numeric(19,4)", schema: decimal(4), field: `"f/////////8="`, want: "922337203685477.5807"},
	})
}

func TestMongoDBExtendedJSON(t *testing.T) {
	const uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	runChangeCases(t, []changeCase{
		{typ: "text", field: `{"$oid": "65f1c0ffee00000000000001"}`, want: "65f1c0ffee00000000000001"},
		{typ: "text[]", field: `[{ "$oid" : "a1" }, {"$numberLong": "7"}]`, want: "{a1,7}"},
		{typ: "text", field: `{"$oid": "a1", "more": 1}`, want: `{"$oid": "a1", "more": 1}`},
		{typ: "jsonb", field: `{"$oid": "a1"}`, want: `{"$oid": "a1"}`},
		{typ: "text", field: `{"$oid": "a1"}`, entry: config.Column{From: "value.v.$oid"}, want: "a1"},
		{typ: "timestamptz", field: `{"$date": 1772323200250}`, want: "2026-03-01 00:00:00.25Z"},
		{typ: "timestamptz", field: `{"$date": "2026-03-01T00:00:00.25Z"}`, want: "2026-03-01 00:00:00.25Z"},
		{typ: "timestamp", field: `{"$date": {"$numberLong": "-1"}}`, want: "1969-12-31 23:59:59.999"},
		{typ: "bigint", field: `{"$date": 1772323200250}`, entry: millis, want: "1772323200250"},
		{typ: "timestamptz", field: `{"$numberLong": "1772323200250"}`, reject: "epoch"},
		{typ: "bigint", field: `{"$numberLong": "9223372036854775807"}`, want: "9223372036854775807"},
		{typ: "bigint", field: `{"$numberLong": "x"}`, reject: "a number"},
		{typ: "int", field: `{"$numberInt": "-7"}`, want: "-7"},
		{typ: "numeric", field: `{"$numberDecimal": "1234567890123456789012345678901.230"}`, want: "1234567890123456789012345678901.230"},
		{typ: "numeric", field: `{"$numberDecimal": "1.5E+3"}`, want: "1500"},
		{typ: "numeric", field: `{"$numberDecimal": "NaN"}`, want: "NaN"},
		{typ: "float8", field: `{"$numberDouble": "-Infinity"}`, want: "-Infinity"},
		{typ: "float8", field: `{"$numberDouble": "0.1"}`, want: "0.1"},
		{typ: "bytea", field: `{"$binary": "AP8Q", "$type": "00"}`, want: `\x00ff10`},
		{typ: "uuid", field: `{"$binary": {"base64": "oO68mZwLTvi7bWu5vTgKEQ==", "subType": "04"}}`, want: uuid},
		{typ: "text", field: `{"$binary": "oO68mZwLTvi7bWu5vTgKEQ==", "$type": "04"}`, want: uuid},
		{typ: "timestamptz", field: `{"$timestamp": {"t": 1772323200, "i": 2}}`, want: "2026-03-01 00:00Z"},
		{typ: "bigint", field: `{"$timestamp": {"t": 1, "i": 2}}`, want: "4294967298"},
	})
}

func TestTheKeyOfAMongoDBEventIsTheDocumentsID(t *testing.T) {
	for _, c := range []struct{ connector, id, want string }{
		{"mongodb", `{"$oid": "a1"}`, "a1"}, {"mongodb", `"abc"`, "abc"}, {"mongodb", `1004`, "1004"}, {"postgresql", `"abc"`, `"abc"`},
	} {
		route := config.Route{Envelope: config.EnvelopeDebezium, Columns: map[string]config.Column{"v": {From: "key.id"}}}
		plan := newPlan(t, route, row.Column{Name: "v", Type: base(pgtype.TextOID), Key: true})
		r, rejected := encode(t, plan.NewEncoder(), &kgo.Record{
			Key:   []byte(`{"id":` + strconv.Quote(c.id) + `}`),
			Value: []byte(`{"op":"c","source":{"connector":"` + c.connector + `"},"after":"{}"}`),
		})
		if rejected != nil || string(row.Cell(r).Value()) != c.want {
			t.Errorf("%s's key %s gives %q, %v", c.connector, c.id, r, rejected)
		}
	}
}
