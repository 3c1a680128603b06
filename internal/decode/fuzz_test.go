package decode

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
)

// checkOutcome requires valid JSON, a skip or a rejection, and the same again from a reader with a past.
func checkOutcome(t *testing.T, r *Reader, data []byte) string {
	got := decodeValue(r.decoder.NewReader(), string(data))
	if got != "skip" && !strings.HasPrefix(got, "rejected: ") && !jsontext.Value(got).IsValid(anyNames) {
		t.Fatalf("got %q", got)
	}
	for range 2 {
		if again := decodeValue(r, string(data)); again != got {
			t.Fatalf("a new reader gave %q, and a used one %q", got, again)
		}
	}
	return got
}

// expandAll makes a value render from its members instead of its JSON text.
func expandAll(r *Reader, v Value) Value {
	for i, member := range must(r.Members(&v)) {
		member = expandAll(r, member)
		r.values[int(v.n)+i] = member
	}
	if v.Kind == Object || v.Kind == Array {
		v.data = nil
	}
	return v
}

func FuzzJSON(f *testing.F) {
	for _, seed := range []string{`{"a":[1,{"b":null}],"c\n":"\ud83d\ude00", "d":-1.5e3}`, `["\ud800",true]`, "\xef\xbb\xbf1\r\n"} {
		f.Add([]byte(seed))
	}
	r := newReader(f, config.Route{}, nil)
	f.Fuzz(func(t *testing.T, data []byte) {
		got := checkOutcome(t, r, data)
		text := bytes.TrimPrefix(data, byteOrderMark)
		r.Reset(&kgo.Record{Value: append([]byte{}, data...)})
		v, err := r.Value(t.Context())
		if (err == nil) != json.Valid(text) && !strings.Contains(got, "limit") {
			t.Fatalf("encoding/json disagrees with %q", got)
		}
		if err != nil {
			return
		}
		expanded := expandAll(r, *v)
		rebuilt := outcome(r, &expanded, nil)
		var a, b any
		if strings.HasPrefix(got, "rejected") || !utf8.Valid(text) {
			expect(t, rebuilt, "rejected: invalid UTF-8")
		} else if json.Unmarshal(text, &a) == nil && (json.Unmarshal([]byte(rebuilt), &b) != nil || !bytes.Equal(must(json.Marshal(a)), must(json.Marshal(b)))) {
			t.Fatalf("expanded to %s", rebuilt)
		}
	})
}

func FuzzEnvelopes(f *testing.F) {
	f.Add([]byte(connectRecord))
	f.Add([]byte(wrapped(`{"type":"map","keys":`+connectDate+`,"values":{"type":"bytes","name":"io.debezium.data.Bits","parameters":{"length":"9"}}}`, `[[1,"AQ=="]]`)))
	f.Add([]byte(wrapped(`{"type":"struct","fields":[{"field":"after","type":"string","name":"io.debezium.data.Json"}]}`, `{"op":"c","after":"{}"}`)))
	connect := newReader(f, config.Route{Envelope: config.EnvelopeConnect}, nil)
	debezium := newReader(f, config.Route{Envelope: config.EnvelopeDebezium}, nil)
	f.Fuzz(func(t *testing.T, data []byte) {
		checkOutcome(t, connect, data)
		checkOutcome(t, debezium, data)
	})
}

func FuzzAvro(f *testing.F) {
	f.Add([]byte(fixture("avro full")))
	r := avroReader(f, testdata("order.avsc"))
	f.Fuzz(func(t *testing.T, data []byte) { checkOutcome(t, r, data) })
}

func FuzzAvroSchemas(f *testing.F) {
	f.Add(testdata("order.avsc"), []byte(fixture("avro sparse")))
	f.Add(`[{"type":"fixed","name":"D","size":12,"logicalType":"duration"},{"type":"bytes","logicalType":"big-decimal"}]`, []byte("\x02\x06\x02\x07\x02"))
	r := avroReader(f, `"null"`)
	f.Fuzz(func(t *testing.T, text string, data []byte) {
		var err error
		if r.decoder.value.local, err = compileAvro([]source{{text: text}}); err == nil {
			checkOutcome(t, r, data)
		}
	})
}

func FuzzProtobuf(f *testing.F) {
	f.Add([]byte(fixture("protobuf full")))
	f.Add([]byte(fixture("protobuf zoned")))
	order := newReader(f, config.Route{Format: config.FormatProtobuf, Schema: config.Schema{File: "testdata/order.proto"}}, nil)
	kinds := protoReader(f, everyKind())
	f.Fuzz(func(t *testing.T, data []byte) {
		checkOutcome(t, order, data)
		checkOutcome(t, kinds, data)
	})
}

func FuzzProtobufSchemasAndIndexes(f *testing.F) {
	f.Add(`syntax = "proto3"; message M { repeated E e = 1; message E { option map_entry = true; string key = 1; M value = 2; } }`, []byte("\x00\x0a\x00"))
	f.Add(`message M { repeated group G = 1 { optional M m = 2; } oneof o { int32 a = 3; } }`, []byte("\x02\x00\x0b\x0c"))
	r := protoReader(f, `message M {}`)
	f.Fuzz(func(t *testing.T, text string, data []byte) {
		if s, err := compileProtobuf(context.Background(), []source{{"s", text}}); err == nil {
			if message, rest := indexedMessage(s.messages, data); message != nil {
				r.decoder.value.local.messages[0] = message
				checkOutcome(t, r, rest)
			}
		}
	})
}
