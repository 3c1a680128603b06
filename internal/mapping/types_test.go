package mapping

import (
	"cmp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/row"
)

const testTypes = `
	create extension citext; create extension hstore; create extension cube;
	create type mood as enum ('ok', 'sad');
	create type visit as (place_name text, at timestamptz, tags text[], extra jsonb)`

// valueCase is a JSON field bound for a column of a type. It either reads as the
// Postgres input want does in UTC, or is rejected for a reason that holds reject.
type valueCase struct {
	typ, field, want, reject string
	zone                     string
	entry                    config.Column
	key                      bool
}

func runValueCases(t *testing.T, cases []valueCase) {
	s := newServer(t, testTypes)
	for _, c := range cases {
		t.Run(c.typ+" "+c.field[:min(len(c.field), 60)], func(t *testing.T) {
			route := config.Route{TimeZone: zone(t, cmp.Or(c.zone, "UTC")), Columns: map[string]config.Column{"v": c.entry}}
			column, cell, rejected := encodeField(t, route, row.Column{Type: s.typeOf(t, c.typ), Key: c.key}, c.field)
			switch {
			case rejected != nil && (c.reject == "" || rejected.Column != "v" || !strings.Contains(rejected.Reason, c.reject)):
				t.Fatalf("rejected: %v", rejected)
			case rejected != nil:
			case c.reject != "":
				t.Fatalf("accepted as %s", column.AppendText(nil, cell.Value()))
			case s.read(t, s.oracle, c.typ, []byte(c.want), pgx.TextFormatCode).refused:
				t.Fatalf("Postgres refuses %q", c.want)
			default:
				s.agree(t, c.typ, column, cell, c.want)
			}
		})
	}
}

var (
	round  = config.Column{Round: true}
	millis = config.Column{Epoch: config.EpochMillis}
)

func TestScalarsAsProducersSendThem(t *testing.T) {
	runValueCases(t, []valueCase{
		{typ: "text", field: `17.50`, want: "17.50"},
		{typ: "text", field: `""`, want: ""},
		{typ: "text", field: `{"a": [1]}`, want: `{"a": [1]}`},
		{typ: "text", field: `"a\u0000"`, reject: "NUL"},
		{typ: "text", field: `"\ud800"`, reject: "surrogate"},
		{typ: "name", field: `"` + strings.Repeat("n", 64) + `"`, reject: "63 bytes"},
		{typ: `"char"`, field: `"ab"`, reject: "one byte"},
		{typ: "citext", field: `"MiXed"`, want: "MiXed"},
		{typ: "mood", field: `"sad"`, want: "sad"},
		{typ: "int", field: `" 42 "`, want: "42"},
		{typ: "int", field: `3.0`, want: "3"},
		{typ: "int", field: `1.2e3`, want: "1200"},
		{typ: "int", field: `3.5`, reject: "fraction"},
		{typ: "int", field: `-3.5`, entry: round, want: "-4"},
		{typ: "int", field: `""`, reject: "not a number"},
		{typ: "int", field: `true`, reject: "boolean"},
		{typ: "bigint", field: `9007199254740993`, want: "9007199254740993"},
		{typ: "bigint", field: `-9223372036854775808`, want: "-9223372036854775808"},
		{typ: "bigint", field: `9223372036854775808`, reject: "range"},
		{typ: "numeric", field: `1e131071`, want: "1e131071"},
		{typ: "numeric", field: `1e131072`, reject: "limit"},
		{typ: "numeric", field: `1.0e-16382`, want: "1.0e-16382"},
		{typ: "numeric", field: `1e-16384`, reject: "limit"},
		{typ: "numeric", field: `1e99999999999999999999`, reject: "limit"},
		{typ: "numeric", field: strings.Repeat("7", 200_000), reject: "limit"},
		{typ: "numeric(8,2)", field: `1e-20000`, want: "0"},
		{typ: "float8", field: `1e-400`, reject: "range"},
		{typ: "float4", field: `1e39`, reject: "range"},
		{typ: "float8", field: `"0x10"`, reject: "not a number"},
		{typ: "bool", field: `0`, want: "false"},
		{typ: "bool", field: `"YES"`, want: "true"},
		{typ: "bool", field: `2`, reject: "boolean"},
		{typ: "uuid", field: `"urn:uuid:6F9619FF-8B86-D011-B42D-00C04FC964FF"`, want: "6f9619ff8b86d011b42d00c04fc964ff"},
		{typ: "jsonb", field: `"text"`, want: `"text"`},
		{typ: "jsonb", field: `{"s":"\\u0000"}`, want: `{"s":"\\u0000"}`},
		{typ: "jsonb", field: `{"s":"\\\u0000"}`, reject: "NUL"},
		{typ: "jsonb", field: `["\udc00"]`, reject: "surrogate"},
		{typ: "json", field: `{"b": 1,  "b": 2}`, want: `{"b": 1,  "b": 2}`},
		{typ: "bytea", field: `"AP8="`, entry: config.Column{Encoding: config.EncodingBase64}, want: `\x00ff`},
		{typ: "bytea", field: `"AP_-"`, entry: config.Column{Encoding: config.EncodingBase64}, want: `\x00fffe`},
		{typ: "bytea", field: `"0x00FF"`, entry: config.Column{Encoding: config.EncodingHex}, want: `\x00ff`},
		{typ: "bytea", field: `"0g"`, entry: config.Column{Encoding: config.EncodingHex}, reject: "encoding"},
		{typ: "inet", field: `"10.0.0.1/8"`, want: "10.0.0.1/8"},
		{typ: "money", field: `1.25e1`, want: "12.50"},
		{typ: "bit(1)", field: `true`, want: "1"},
		{typ: "point", field: `[1.5, "-2"]`, want: "(1.5,-2)"},
		{typ: "cube", field: `[1, 2, 3]`, want: "(1,2,3)"},
		{typ: "hstore", field: `{"a\"":1,"b":"old","n":null,"b":"x=>y"}`, want: `"a\""=>1,b=>"x=>y",n=>NULL`},
	})
}

func TestKeysAreNeverCutOrRounded(t *testing.T) {
	cases := []valueCase{
		{typ: "varchar(3)", field: `"設備x"`, want: "設備x"},
		{typ: "varchar(3)", field: `"abcd"`, reject: "never cut"},
		{typ: "varchar(3)", field: `"abc "`, reject: "never cut"},
		{typ: "char(3)", field: `"abc "`, reject: "never cut"},
		{typ: "char(3)", field: `"a "`, want: "a"},
		{typ: "varchar(3)[]", field: `"{\"abc \"}"`, reject: "never cut"},
		{typ: "numeric(4,1)", field: `1.10`, want: "1.1"},
		{typ: "numeric(4,1)", field: `1.11`, reject: "round: true"},
		{typ: "numeric(4,1)", field: `1.15`, entry: round, want: "1.2"},
		{typ: "numeric(4,1)", field: `1000`, reject: "range"},
		{typ: "numeric(4,-2)", field: `150`, reject: "round: true"},
		{typ: "numeric(4,1)[]", field: `"{1.11}"`, reject: "round: true"},
		{typ: "float4", field: `0.1`, want: "0.1"},
		{typ: "float4", field: `16777217`, reject: "round: true"},
		{typ: "float8", field: `0.10000000000000001`, want: "0.1"},
		{typ: "float8", field: `9007199254740993`, reject: "round: true"},
		{typ: "float8", field: `-0`, want: "0"},
		{typ: "money", field: `1.005`, reject: "round: true"},
		{typ: "timestamptz", field: `"2026-03-01T00:00:00.000001000Z"`, want: "2026-03-01 00:00:00.000001"},
		{typ: "timestamptz", field: `"2026-03-01T00:00:00.0000001Z"`, reject: "round: true"},
		{typ: "timestamptz", field: `1.0001`, entry: millis, reject: "round: true"},
		{typ: "timestamptz(0)", field: `"2026-03-01T00:00:00.5Z"`, reject: "round: true"},
		{typ: "timestamptz(0)", field: `"2026-03-01T00:00:00.5Z"`, entry: round, want: "2026-03-01 00:00:01"},
		{typ: "timestamp", field: `"2026-11-01T05:30:00Z"`, zone: "America/New_York", reject: "repeats"},
		{typ: "timestamp", field: `"2026-11-01T06:30:00Z"`, zone: "America/New_York", want: "2026-11-01 01:30"},
		{typ: "date", field: `"2026-03-01T23:59:59.9999999Z"`, want: "2026-03-01"},
		{typ: "time(0)", field: `"10:00:00.5"`, reject: "round: true"},
		{typ: "interval", field: `"PT0.0000001S"`, reject: "round: true"},
		{typ: "text", field: `null`, reject: "null"},
	}
	for i := range cases {
		cases[i].key = true
	}
	runValueCases(t, cases)
}

func TestDatesAndTimesAsPeopleWriteThem(t *testing.T) {
	var cases []valueCase
	for _, spelling := range []string{
		"2026-03-01T14:30:00Z", "2026-03-01t14:30:00z", " 2026-03-01 14:30 ", "2026/3/1 14:30:00,000", "2026.03.01 2:30 PM",
		"20260301T143000Z", "20260301143000", "2026-03-01T20:00:00+05:30", "2026-03-01 06:30:00 -0800", "2026-03-01 15:30+01",
		"Sun, 01 Mar 2026 14:30:00 GMT", "Sun Mar  1 14:30:00 UTC 2026", "Sun Mar 01 14:30:00 +0000 2026",
		"March 1st, 2026 at 2:30\u202fpm", "01-MAR-2026 14:30", "01/Mar/2026:15:30:00 +0100", "2026年3月1日 14:30",
		"Sun Mar 01 2026 15:30:00 GMT+0100 (Central European Standard Time)", "2026-03-01 15:30:00 +0100 CET",
		"2026-03-01T15:30+01:00[Europe/Paris]", "2026-03-01 09:30 America/New_York", "2026-03-01 09:30 EST",
	} {
		cases = append(cases, valueCase{typ: "timestamptz", field: `"` + spelling + `"`, want: "2026-03-01 14:30"})
	}
	runValueCases(t, append(cases, []valueCase{
		{typ: "date", field: `"03/01/2026"`, reject: "date_order"},
		{typ: "date", field: `"03/01/2026"`, entry: config.Column{DateOrder: config.DateOrderDMY}, want: "2026-01-03"},
		{typ: "date", field: `"03/01/2026"`, entry: config.Column{DateOrder: config.DateOrderMDY}, want: "2026-03-01"},
		{typ: "date", field: `"25/03/2026"`, entry: config.Column{DateOrder: config.DateOrderMDY}, reject: "no such"},
		{typ: "date", field: `"25.03.2026"`, want: "2026-03-25"},
		{typ: "date", field: `"3/25/2026"`, want: "2026-03-25"},
		{typ: "date", field: `"26-03-01"`, reject: "four digits"},
		{typ: "date", field: `"2026-02-29"`, reject: "no such"},
		{typ: "date", field: `"0000-00-00"`, reject: "no such"},
		{typ: "date", field: `"2026-03-01+05:00"`, want: "2026-03-01"},
		{typ: "date", field: `"Today"`, reject: "kafka.timestamp"},
		{typ: "date", field: `"12:00"`, reject: "no date"},
		{typ: "date", field: `"2026-03-01T16:00:00Z"`, zone: "Asia/Shanghai", want: "2026-03-02"},
		{typ: "date", field: `1772380799`, zone: "Asia/Shanghai", entry: config.Column{Epoch: config.EpochSeconds}, want: "2026-03-01"},
		{typ: "date", field: `19783`, zone: "America/New_York", entry: config.Column{Epoch: config.EpochDays}, want: "2024-03-01"},
		{typ: "timestamptz", field: `"now"`, reject: "replay"},
		{typ: "timestamptz", field: `"2026-03-01 12:00 CST"`, reject: "time_zone"},
		{typ: "timestamptz", field: `"2026-03-01 12:00 Mars/Olympus"`, reject: "time_zone"},
		{typ: "timestamptz", field: `"-Infinity"`, want: "-infinity"},
		{typ: "timestamptz", field: `1772323200`, reject: "epoch"},
		{typ: "timestamptz", field: `"1772323200"`, reject: "epoch"},
		{typ: "timestamptz", field: `"1772323200250"`, entry: millis, want: "2026-03-01 00:00:00.25"},
		{typ: "timestamptz", field: `"2026-03-01"`, entry: millis, want: "2026-03-01"},
		{typ: "timestamptz", field: `-0.001`, entry: millis, want: "1969-12-31 23:59:59.999999"},
		{typ: "timestamptz", field: `1772323200000000000`, entry: millis, reject: "epoch"},
		{typ: "timestamptz", field: `"2026-03-08 02:30"`, zone: "America/New_York", want: "2026-03-08 07:30"},
		{typ: "timestamptz", field: `"2026-11-01 01:30"`, zone: "America/New_York", want: "2026-11-01 06:30"},
		{typ: "timestamp", field: `"2026-03-01T05:30:00+05:30"`, zone: "Asia/Shanghai", want: "2026-03-01 08:00"},
		{typ: "time", field: `"12:05 am"`, want: "00:05"},
		{typ: "time", field: `3600500`, zone: "Asia/Shanghai", entry: millis, want: "01:00:00.5"},
		{typ: "time", field: `"2026-03-01T00:00:00Z"`, zone: "Asia/Shanghai", want: "08:00"},
		{typ: "time", field: `"05:30+05:30"`, want: "00:00"},
		{typ: "time", field: `"2026-03-01"`, reject: "no time of day"},
		{typ: "timetz", field: `"05:30"`, want: "05:30+00"},
		{typ: "timetz", field: `"05:30"`, zone: "Europe/Paris", reject: "time_zone"},
		{typ: "interval", field: `"P1M2DT3.5S"`, want: "1 month 2 days 3.5 seconds"},
		{typ: "interval", field: `-1500`, entry: millis, want: "-1.5 seconds"},
		{typ: "interval", field: `1500`, reject: "epoch"},
	}...))
}

func TestContainersFollowTheRulesOfTheirElements(t *testing.T) {
	const shanghai = "Asia/Shanghai"
	runValueCases(t, []valueCase{
		{typ: "text[]", field: `["a,b",null,"q\"r\\","NULL",""]`, want: `{"a,b",NULL,"q\"r\\","NULL",""}`},
		{typ: "text[]", field: `[]`, want: "{}"},
		{typ: "text[]", field: `"{a,b}"`, want: "{a,b}"},
		{typ: "text[]", field: `["\u0000"]`, reject: "NUL"},
		{typ: "int[]", field: `[[1,"2"],[3.0,null]]`, want: "{{1,2},{3,NULL}}"},
		{typ: "int[]", field: `[[],[]]`, want: "{}"},
		{typ: "int[]", field: `[[1],[2,3]]`, reject: "rectangular"},
		{typ: "int[]", field: `[1,[2]]`, reject: "rectangular"},
		{typ: "int[]", field: `[[[[[[[1]]]]]]]`, reject: "6 dimensions"},
		{typ: "int[]", field: `7`, reject: "array"},
		{typ: "jsonb[]", field: `[[1,2],{"a":"b"},"s"]`, want: `{"[1,2]","{\"a\":\"b\"}","\"s\""}`},
		{typ: "bytea[]", field: `["\\x00ff"]`, want: `{"\\x00ff"}`},
		{typ: "box[]", field: `["(1,1),(0,0)","(2,2),(1,1)"]`, want: "{(1,1),(0,0);(2,2),(1,1)}"},
		{typ: "mood[]", field: `["ok"]`, want: "{ok}"},
		{typ: "timestamptz[]", field: `[1000,"2026-03-01 08:00"]`, zone: shanghai, entry: millis, want: "{1970-01-01 00:00:01,2026-03-01}"},
		{typ: "timestamptz[]", field: `"[0:2]={ 2026-03-01 08:00 , null,\"2026-03-02 08:00\"}"`, zone: shanghai, want: "[0:2]={2026-03-01,NULL,2026-03-02}"},
		{typ: "date[]", field: `["03/01/2026"]`, reject: "date_order"},
		{typ: "date[]", field: `"{today}"`, reject: "replay"},
		{typ: "int4range", field: `[1,5]`, want: "[1,5)"},
		{typ: "numrange", field: `{"upper":2.5,"bounds":"(]"}`, want: "(,2.5]"},
		{typ: "int4range", field: `{"from":1,"to":5}`, reject: "lower"},
		{typ: "int4range[]", field: `[[1,5],"empty"]`, want: `{"[1,5)",empty}`},
		{typ: "tstzrange", field: `"[\"2026-03-01 08:00\",)"`, zone: shanghai, want: "[2026-03-01,)"},
		{typ: "tstzrange", field: `"EMPTY"`, want: "empty"},
		{typ: "tstzrange", field: `"[now,)"`, reject: "replay"},
		{typ: "tstzrange", field: `"[2026-03-01"`, reject: "literal"},
		{typ: "int4multirange", field: `[[1,3],"[5,7]",{"lower":9}]`, want: "{[1,3),[5,8),[9,)}"},
		{typ: "datemultirange", field: `"{[1 Mar 2026,2 Mar 2026), empty}"`, want: "{[2026-03-01,2026-03-02)}"},
		{
			typ: "visit", field: `{"placeName":"a \"b\"","at":"2026-03-01 08:00","tags":["x,y"],"extra":{"k":1},"other":1}`, zone: shanghai,
			want: `("a ""b""",2026-03-01,"{""x,y""}","{""k"":1}")`,
		},
		{typ: "visit", field: `"(\"a \"\"b\"\"\",2026-03-01 08:00,,[1])"`, zone: shanghai, want: `("a ""b""",2026-03-01,,[1])`},
		{typ: "visit", field: `{"at":1}`, reject: `attribute "at"`},
		{typ: "visit", field: `{"placeName":"a","PlaceName":"b"}`, reject: "several fields"},
		{typ: "visit[]", field: `[{"place_name":""},{},null]`, want: `{"(\"\",,,)","(,,,)",NULL}`},
	})
}

func TestTypedValuesLandAsTheirPostgresEquals(t *testing.T) {
	const (
		date      = `"type":"int32","name":"org.apache.kafka.connect.data.Date"`
		timestamp = `"type":"int64","name":"org.apache.kafka.connect.data.Timestamp"`
		local     = `"type":"int64","name":"io.debezium.time.MicroTimestamp"`
		clock     = `"type":"int64","name":"io.debezium.time.MicroTime"`
		decimal   = `"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}`
	)
	s := newServer(t, "")
	for _, c := range []struct{ schema, payload, typ, want string }{
		{date, "19783", "date", "2024-03-01"},
		{date, "19783", "timestamptz", "2024-03-01 00:00+08"},
		{date, "19783", "text", "2024-03-01"},
		{timestamp, "1772380800250", "timestamptz", "2026-03-01 16:00:00.25"},
		{timestamp, "1772380800250", "timestamp", "2026-03-02 00:00:00.25"},
		{timestamp, "1772380800250", "date", "2026-03-02"},
		{timestamp, "1772380800250", "jsonb", `"2026-03-01T16:00:00.25Z"`},
		{timestamp, "-1250", "bigint", "-1250"},
		{timestamp, "1772380800250", "numeric", "1772380800250"},
		{local, "1772380800000001", "timestamp", "2026-03-01 16:00:00.000001"},
		{local, "1772380800000001", "timestamptz", "2026-03-01 16:00:00.000001+08"},
		{clock, "3600000001", "time", "01:00:00.000001"},
		{clock, "3600000001", "interval", "01:00:00.000001"},
		{decimal, `"z8c="`, "numeric", "-123.45"},
		{decimal, `"z8c="`, "float8", "-123.45"},
		{decimal, `"z8c="`, "jsonb", "-123.45"},
		{`"type":"bytes"`, `"AP8="`, "bytea", `\x00ff`},
		{`"type":"bytes"`, `"AAAAAAAAAAAAAAAAAAAAAQ=="`, "uuid", "00000000000000000000000000000001"},
	} {
		t.Run(c.typ+" "+c.want, func(t *testing.T) {
			route := config.Route{Envelope: config.EnvelopeConnect, TimeZone: zone(t, "Asia/Shanghai"), Columns: map[string]config.Column{"v": millis}}
			plan := newPlan(t, route, row.Column{Name: "v", Type: s.typeOf(t, c.typ)})
			value := `{"schema":{"type":"struct","fields":[{"field":"v",` + c.schema + `}]},"payload":{"v":` + c.payload + `}}`
			r, rejected := encode(t, plan.NewEncoder(), &kgo.Record{Value: []byte(value)})
			if rejected != nil {
				t.Fatal(rejected)
			}
			s.agree(t, c.typ, &plan.Columns[0], row.Cell(r), c.want)
		})
	}
}
