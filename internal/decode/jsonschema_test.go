package decode

import (
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"oncesink/config"
)

const (
	jsonSchemaBytes   = `{"type":"string","connect.type":"bytes"}`
	jsonSchemaDate    = `{"type":"integer","title":"org.apache.kafka.connect.data.Date","connect.version":1,"connect.type":"int32"}`
	jsonSchemaDecimal = `"title":"org.apache.kafka.connect.data.Decimal","connect.type":"bytes","connect.parameters":{"scale":"2"}`
)

func TestJSONSchemaGivesConnectsTypes(t *testing.T) {
	for name, c := range map[string]struct{ schema, value, want, kind string }{
		"bytes":           {jsonSchemaBytes, `"AQI="`, `"AQI="`, "bytes"},
		"base64 decimal":  {`{"type":"string",` + jsonSchemaDecimal + `}`, `"1234"`, `-26588.24`, "decimal"},
		"numeric decimal": {`{"type":"number",` + jsonSchemaDecimal + `}`, `12.50`, `12.50`, "number"},
		"optional date":   {`{"connect.index":0,"oneOf":[{"type":"null"},` + jsonSchemaDate + `]}`, `1`, `"1970-01-02"`, "date"},
		"null":            {`{"oneOf":[{"type":"null"},` + jsonSchemaDate + `]}`, `null`, `null`, "null"},
		"union":           {`{"oneOf":[{"type":"string"},` + jsonSchemaDate + `]}`, `1`, `"1970-01-02"`, "date"},
		"unclear union":   {`{"oneOf":[{"type":"string"},` + jsonSchemaBytes + `]}`, `"text"`, `"text"`, "string"},
		"Debezium's time": {`{"type":"integer","title":"io.debezium.time.MicroTime","connect.type":"int64"}`, `1000000`, `"00:00:01"`, "time"},
		"variable scale": {`{"type":"object","title":"io.debezium.data.VariableScaleDecimal",
			"properties":{"scale":{"type":"integer","connect.type":"int32"},"value":` + jsonSchemaBytes + `}}`,
			`{"scale":1,"value":"ZA=="}`, `10.0`, "decimal"},
		"array": {`{"type":"array","items":` + jsonSchemaDate + `}`, `[1]`, `["1970-01-02"]`, "array"},
		"map": {`{"type":"object","connect.type":"map","additionalProperties":` + jsonSchemaDate + `}`,
			`{"k":1}`, `{"k":"1970-01-02"}`, "object"},
		"pairs": {`{"type":"array","connect.type":"map","items":{"type":"object","properties":{"key":` + jsonSchemaDate + `,"value":true}}}`,
			`[{"key":1,"value":1}]`, `[{"key":"1970-01-02","value":1}]`, "array"},
		"definition": {`{"$ref":"#/definitions/Day"}`, `1`, `"1970-01-02"`, "date"},
		"reference":  {`{"$ref":"day.json"}`, `1`, `"1970-01-02"`, "date"},
		"recursion":  {`{"$ref":"#"}`, `{"d":1}`, `{"d":"1970-01-02"}`, "object"},
	} {
		t.Run(name, func(t *testing.T) {
			fake, registry := fakeRegistry(t)
			seed(fake, "day.json", 1, sr.TypeJSON, jsonSchemaDate)
			seed(fake, "t-value", 2, sr.TypeJSON, `{"type":"object","additionalProperties":false,"definitions":{"Day":`+jsonSchemaDate+`},
				"properties":{"v":`+c.schema+`,"d":`+jsonSchemaDate+`}}`, reference("day.json"))
			r, record := newReader(t, config.Route{}, registry), frame(2, `{"v":`+c.value+`}`)
			expect(t, decodeValue(r, record), `{"v":`+c.want+`}`)
			expect(t, fieldKinds(r, record), c.kind)
		})
	}
}

func TestAJSONSchemasExampleHasConnectsTypes(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "t-value", 1, sr.TypeJSON, `{"type":"object","properties":{"b":`+jsonSchemaBytes+`,
		"d":{"oneOf":[{"type":"null"},`+jsonSchemaDate+`]},"n":{"type":"string",`+jsonSchemaDecimal+`}}}`)
	r := newReader(t, config.Route{}, registry)
	example, _, err := r.Example(t.Context(), "t")
	if err != nil {
		t.Fatal(err)
	}
	var kinds string
	for _, member := range must(r.Members(example)) {
		kinds += member.Kind.String() + " "
	}
	expect(t, kinds, "bytes date decimal ")
}
