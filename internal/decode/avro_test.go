package decode

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/avro"
	"pgregory.net/rapid"
)

func longs(numbers ...int64) string {
	var b []byte
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	return string(b)
}

func TestAvroWrittenByPython(t *testing.T) {
	r := avroReader(t, "\xef\xbb\xbf"+testdata("order.avsc"))
	const token = `"token":"6f9619ff-8b86-d011-b42d-00c04fc964ff",`
	const times = `"opens":"08:30:00.25","closes":"23:59:59.999999","at":"2026-03-01T05:30:00.123Z",` +
		`"exactly":"1969-12-31T23:59:59.999999Z","wall":"2026-03-01T00:00:00.000001",`
	full := fixture("avro full")
	expect(t, decodeValue(r, full), `{"id":9007199254740993,"paid":true,"weight":0.1,"ratio":1e-07,"note":"設備 😀","blob":"AP8=","state":"SENT",`+
		`"price":1234567890123456789012345678901234.5678,"tax":-0.05,`+token+`"day":"2024-03-01",`+times+
		`"grid":[[1,null],[],[-3]],"states":{"a":"NEW"},"part":{"sku":"s1","next":{"sku":"s2","next":null}}}`)
	expect(t, decodeValue(r, fixture("avro sparse")), `{"id":-9223372036854775808,"paid":true,"weight":"-Infinity","ratio":"NaN","note":null,"blob":"","state":"SENT",`+
		`"price":-9999999999999999999999.0001,"tax":0.00,`+token+`"day":"0001-01-01",`+times+`"grid":[],"states":{},"part":null}`)
	expect(t, fieldKinds(r, full), "integer,boolean,float,double,string,bytes,string,decimal,decimal,uuid,date,time,time,timestamp,timestamp,local timestamp,array,object,object")
	for cut := range len(full) {
		expect(t, decodeValue(r, full[:cut]), "rejected: value: ")
	}
}

func TestAvroAtItsEdges(t *testing.T) {
	const ints, nulls = `{"type":"array","items":"int"}`, `{"type":"array","items":"null"}`
	const chain = `{"type":"record","name":"A","fields":[{"name":"a","type":["null","A"]}]}`
	for _, c := range [][3]string{
		{ints, longs(1, 1, -2, 2, 2, 3, 1, 4, 0), `[1,2,3,4]`},
		{`{"type":"array","items":` + ints + `}`, longs(1, 1, 1, 0, 1, 1, 2, 0, 0), `[[1],[2]]`},
		{`{"type":"fixed","name":"U","size":16,"logicalType":"uuid"}`, "0123456789abcdef", `"30313233-3435-3637-3839-616263646566"`},
		{`{"type":"fixed","name":"U","size":2,"logicalType":"uuid"}`, "ab", `"YWI="`},
		{`{"type":"fixed","name":"D","size":12,"logicalType":"duration"}`, "\x01\x00\x00\x00\x02\x00\x00\x00\xac\x0d\x00\x00", `"P1M2DT3.5S"`},
		{`{"type":"bytes","logicalType":"big-decimal"}`, longs(3, 1) + "\x07" + longs(-2), `7e2`},
		{`{"type":"long","logicalType":"timestamp-nanos"}`, longs(-1), `"1969-12-31T23:59:59.999999999Z"`},
		{`{"type":"long","logicalType":"unheard-of"}`, longs(3), `3`},
		{`{"type":"record","name":"my-row","fields":[{"name":"a","type":"int","default":null}]}`, longs(3), `{"a":3}`},
		{`{"type":"long","logicalType":"timestamp-millis"}`, longs(math.MaxInt64), "rejected: out of range"},
		{`{"type":"bytes","logicalType":"decimal","precision":9}`, longs(5000) + strings.Repeat("1", 5000), "rejected: beyond the limit"},
		{`"string"`, longs(1) + "\xff", "rejected: invalid UTF-8"},
		{`{"type":"map","values":"null"}`, longs(1, 1) + "\xff" + longs(0), "rejected: invalid UTF-8"},
		{`"string"`, longs(math.MaxInt64), "rejected: impossible length"},
		{`"bytes"`, longs(-1), "rejected: impossible length"},
		{`"int"`, longs(1 << 31), "rejected: not valid Avro"},
		{`"boolean"`, "\x02", "rejected: not valid Avro"},
		{`["null","int"]`, longs(2), "rejected: not valid Avro"},
		{`"int"`, longs(1, 1), "rejected: left over"},
		{`"int"`, frame(1, longs(1)), "rejected: set schema_registry.url in place of schema.file"},
		{`"int"`, `{"a":1}`, "rejected: set format: json"},
		{nulls, longs(2, 0), `[null,null]`},
		{nulls, longs(1<<19, 0), "rejected: more fields and items"},
		{nulls, longs(math.MinInt64, 0, 0), "rejected: more fields and items"},
		{nulls, strings.Repeat(longs(8000), 1000) + longs(0), "rejected: more fields and items"},
		{chain, strings.Repeat(longs(1), 100_000), "rejected: nested deeper"},
	} {
		expect(t, decodeValue(avroReader(t, c[0]), c[1]), c[2])
	}
}

// drawAvro draws a schema, and a generator of values that fit it.
func drawAvro(t *rapid.T, names *int, depth int) (string, *rapid.Generator[any]) {
	*names++
	name := *names
	choices := 12
	if depth == 0 {
		choices = 8
	}
	switch rapid.IntRange(0, choices-1).Draw(t, "type") {
	case 0:
		return `"boolean"`, rapid.Bool().AsAny()
	case 1:
		return `"int"`, rapid.Int32().AsAny()
	case 2:
		return `"long"`, rapid.Int64().AsAny()
	case 3:
		return `"float"`, rapid.Float32().AsAny()
	case 4:
		return `"double"`, rapid.Float64().AsAny()
	case 5:
		return `"string"`, rapid.String().AsAny()
	case 6:
		return `"bytes"`, rapid.SliceOf(rapid.Byte()).AsAny()
	case 7:
		return fmt.Sprintf(`{"type":"enum","name":"E%d","symbols":["A","B"]}`, name), rapid.SampledFrom([]string{"A", "B"}).AsAny()
	}
	inner, values := drawAvro(t, names, depth-1)
	switch rapid.IntRange(0, 3).Draw(t, "container") {
	case 0:
		return `{"type":"array","items":` + inner + `}`, rapid.SliceOfN(values, 0, 4).AsAny()
	case 1:
		return `{"type":"map","values":` + inner + `}`, rapid.MapOfN(rapid.String(), values, 0, 4).AsAny()
	case 2:
		return fmt.Sprintf(`{"type":"record","name":"R%d","fields":[{"name":"a","type":["null",%s]}]}`, name, inner),
			rapid.Custom(func(t *rapid.T) any {
				if rapid.Bool().Draw(t, "null") {
					return map[string]any{"a": nil}
				}
				return map[string]any{"a": values.Draw(t, "a")}
			})
	default:
		second, others := drawAvro(t, names, depth-1)
		return fmt.Sprintf(`{"type":"record","name":"R%d","fields":[{"name":"a","type":%s},{"name":"b","type":%s}]}`, name, inner, second),
			rapid.Custom(func(t *rapid.T) any { return map[string]any{"a": values.Draw(t, "a"), "b": others.Draw(t, "b")} })
	}
}

// sameJSON compares documents, with numbers by their exact value.
func sameJSON(a, b string) bool {
	var exact func(v any) any
	exact = func(v any) any {
		switch v := v.(type) {
		case json.Number:
			n, _ := new(big.Rat).SetString(string(v))
			return [1]string{n.String()}
		case []any:
			for i := range v {
				v[i] = exact(v[i])
			}
		case map[string]any:
			for name := range v {
				v[name] = exact(v[name])
			}
		}
		return v
	}
	parse := func(text string) (v any) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		if err := decoder.Decode(&v); err != nil {
			return text
		}
		return exact(v)
	}
	return reflect.DeepEqual(parse(a), parse(b))
}

func TestAvroReadsWhatTheLibraryWrites(t *testing.T) {
	r := avroReader(t, `"null"`)
	rapid.Check(t, func(t *rapid.T) {
		text, values := drawAvro(t, new(int), 4)
		value := values.Draw(t, "value")
		r.decoder.value.local = must(compileAvro([]source{{text: text}}))
		got, want := decodeValue(r, string(must(avro.MustParse(text).Encode(value)))), string(must(json.Marshal(value)))
		if !sameJSON(got, want) {
			t.Fatalf("schema %s\n got %s\nwant %s", text, got, want)
		}
	})
}

func TestDecimalsKeepEveryDigit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unscaled, scale := rapid.SliceOfN(rapid.OneOf(rapid.Byte(), rapid.SampledFrom([]byte{0, 0x7f, 0x80, 0xff})), 1, 20).Draw(t, "unscaled"), rapid.IntRange(0, 100).Draw(t, "scale")
		text := new(Reader).decimal(unscaled, int64(scale)).data
		if got, _ := new(big.Rat).SetString(string(text)); !json.Valid(text) || got.Cmp(avro.RatFromBytes(unscaled, scale)) != 0 {
			t.Fatalf("got %s, want %s", text, avro.RatFromBytes(unscaled, scale).FloatString(scale))
		}
	})
}
