package decode

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"oncesink/config"
)

func wrapped(schema, payload string) string {
	return `{"schema":` + schema + `,"payload":` + payload + `}`
}

const connectDate = `{"type":"int32","name":"io.debezium.time.Date"}`

func TestConnectSchemasGivePayloadsTheirTypes(t *testing.T) {
	r := newReader(t, config.Route{Envelope: config.EnvelopeConnect}, nil)
	named := func(wire, name string) string { return fmt.Sprintf(`{"type":%q,"name":%q}`, wire, name) }
	decimal := `{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}`
	for _, c := range [][3]string{
		{connectDate, `19783`, `"2024-03-01"`},
		{connectDate, `1.5`, "rejected: integer"},
		{connectDate, `99999999999`, "rejected: out of range"},
		{decimal, `"z8c="`, `-123.45`},
		{decimal, `1.50`, `1.50`},
		{decimal, `"?"`, "rejected: base64"},
		{named("bytes", "org.apache.kafka.connect.data.Decimal"), `"AA=="`, "rejected: no scale"},
		{named("int32", "org.apache.kafka.connect.data.Time"), `1500`, `"00:00:01.5"`},
		{named("int64", "org.apache.kafka.connect.data.Timestamp"), `-1`, `"1969-12-31T23:59:59.999Z"`},
		{named("int64", "io.debezium.time.Timestamp"), `1`, `"1970-01-01T00:00:00.001"`},
		{named("int64", "io.debezium.time.MicroTimestamp"), `1`, `"1970-01-01T00:00:00.000001"`},
		{named("int64", "io.debezium.time.NanoTimestamp"), `1`, `"1970-01-01T00:00:00.000000001"`},
		{named("int64", "io.debezium.time.MicroTimestamp"), `9223372036825200000`, `"infinity"`},
		{named("int64", "io.debezium.time.MicroTime"), `86400000000`, `"24:00:00"`},
		{named("int64", "io.debezium.time.MicroTime"), `-3600000001`, `"PT-1H-0.000001S"`},
		{named("int64", "io.debezium.time.MicroDuration"), `90000000`, `"PT90S"`},
		{named("string", "io.debezium.data.Json"), `"{\"a\": 1}"`, `{"a": 1}`},
		{`{"type":"bytes","name":"io.debezium.data.Bits","parameters":{"length":"10"}}`, `"BQE="`, `"0100000101"`},
		{`{"type":"struct","name":"io.debezium.data.VariableScaleDecimal","fields":[{"field":"scale","type":"int32"},{"field":"value","type":"bytes"}]}`, `{"scale":3,"value":"AQ=="}`, `0.001`},
		{`{"type":"array","items":` + connectDate + `}`, `[0,null]`, `["1970-01-01",null]`},
		{`{"type":"map","keys":{"type":"string"},"values":` + connectDate + `}`, `{"a":0}`, `{"a":"1970-01-01"}`},
		{`{"type":"map","keys":` + connectDate + `,"values":` + decimal + `}`, `[[0,"AQ=="]]`, `[["1970-01-01",0.01]]`},
		{`{"type":"struct","fields":[{"field":"n","type":"int64"}]}`, `{"n": 1, "more": 2}`, `{"n": 1, "more": 2}`},
		{`null`, `{"a":1}`, `{"a":1}`},
		{connectDate, `null`, "skip"},
		{`{"title":"x"}`, `1`, "rejected: check envelope"},
		{strings.Repeat(`{"type":"array","items":`, 64) + connectDate + strings.Repeat("}", 64), `[]`, "rejected: nested deeper"},
	} {
		// The second reading recognises the schema by its bytes, and the third cannot.
		expect(t, decodeValue(r, wrapped(c[0], c[1])), c[2])
		expect(t, decodeValue(r, wrapped(c[0], c[1])), c[2])
		expect(t, decodeValue(r, `{"payload": `+c[1]+`, "schema": `+c[0]+"}\n"), c[2])
	}
	for _, bare := range []string{`{"id":1}`, `{"schema":"public","payload":1}`, wrapped(connectDate, `1,"id":2`)} {
		expect(t, decodeValue(r, wrapped(connectDate, "0")), `"1970-01-01"`)
		expect(t, decodeValue(r, bare), bare)
	}
	expect(t, fieldKinds(r, wrapped(`{"type":"struct","fields":[{"field":"b","type":"bytes"},{"field":"u","type":"string","name":"io.debezium.data.Uuid"}]}`, `{"b":"AA==","u":"x"}`)), "bytes,uuid")
}

func TestOnlyDebeziumInsertsAndSnapshotsAreRows(t *testing.T) {
	r := newReader(t, config.Route{Envelope: config.EnvelopeDebezium, Skip: []config.Change{config.ChangeDelete}}, nil)
	schema := `{"type":"struct","fields":[{"field":"after","type":"struct","fields":[{"field":"d","type":"int32","name":"io.debezium.time.Date"}]}]}`
	for _, c := range [][2]string{
		{`{"op":"r","before":null,"after":{"id":1}}`, `{"id":1}`},
		{`{"op":"c","after":"{\"id\":1}"}`, `{"id":1}`},
		{wrapped(schema, `{"after":{"d":1},"op":"c"}`), `{"d":"1970-01-02"}`},
		{wrapped(`null`, `{"after":{"d":1},"op":"c"}`), `{"d":1}`},
		{`{"op":"u","after":{"id":1}}`, "rejected: skip: [update]"},
		{`{"op":"t"}`, "rejected: skip: [truncate]"},
		{`{"op":"d","before":{"id":2},"after":null}`, "skip"},
		{`{"op":"m"}`, "rejected: op is none of"},
		{`{"op":"c","after":null}`, "rejected: no row"},
		{`{"id":1}`, "rejected: envelope: connect"},
		{`{"id":1,"op":"d","__op":"c"}`, `{"id":1,"op":"d","__op":"c"}`},
		{`{"id":1,"__op":"u"}`, "rejected: keep: last"},
		{`{"id":1,"__deleted":true}`, "skip"},
	} {
		expect(t, decodeValue(r, c[0]), c[1])
	}
}

func TestDebeziumInAvroAndProtobuf(t *testing.T) {
	fake, registry := fakeRegistry(t)
	const avroEvent = `{"type":"record","name":"Envelope","namespace":"db.public.t","fields":[
		{"name":"before","type":["null",{"type":"record","name":"Value","fields":[
			{"name":"at","type":["null",{"type":"long","connect.name":"io.debezium.time.MicroTimestamp"}]},
			{"name":"n","type":{"type":"record","name":"VariableScaleDecimal","namespace":"io.debezium.data","connect.name":"io.debezium.data.VariableScaleDecimal",
				"fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]}}]}]},
		{"name":"after","type":["null","Value"]},{"name":"op","type":"string"}]}`
	seed(fake, "a", 1, sr.TypeAvro, avroEvent)
	seed(fake, "p", 2, sr.TypeProtobuf, `syntax = "proto3"; import "confluent/meta.proto";
		message Envelope {
			Value before = 1; Value after = 2; string op = 3;
			message Value {
				int64 at = 1 [(confluent.field_meta) = {params: [{key: "connect.name", value: "io.debezium.time.MicroTimestamp"}]}];
				VariableScaleDecimal n = 2;
			}
			message VariableScaleDecimal { int32 scale = 1; bytes value = 2; }
		}`)
	const want = `{"at":"1970-01-01T00:00:00.000005","n":0.7}`

	r := newReader(t, config.Route{Format: config.FormatAvro, Envelope: config.EnvelopeDebezium}, registry)
	row := map[string]any{"at": int64(5), "n": map[string]any{"scale": 1, "value": []byte{7}}}
	for op, want := range map[string]string{"c": want, "u": "rejected: skip: [update]"} {
		event := must(avro.MustParse(avroEvent).Encode(map[string]any{"before": nil, "after": row, "op": op}))
		expect(t, decodeValue(r, frame(1, string(event))), want)
	}
	r = newReader(t, config.Route{Format: config.FormatProtobuf, Envelope: config.EnvelopeDebezium}, registry)
	expect(t, decodeValue(r, frame(2, "\x00\x12\x09\x08\x05\x12\x05\x08\x01\x12\x01\x07\x1a\x01c")), want)
}
