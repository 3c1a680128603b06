package decode

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"oncesink/config"
)

func TestJSONIsValidatedAndKeptAsWritten(t *testing.T) {
	r := newReader(t, config.Route{}, nil)
	nest := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for _, c := range [][2]string{
		{`{"a": 1.10, "a": [1e999]}`, `{"a": 1.10, "a": [1e999]}`},
		{"\xef\xbb\xbf {\"a\":1}\r\n", `{"a":1}`},
		{`"\u00e9\ud83d\ude00"`, `"é😀"`},
		{`null`, `null`},
		{nest(MaxDepth), nest(MaxDepth)},
		{`"` + nest(MaxDepth+1) + `"`, `"` + nest(MaxDepth+1) + `"`},
		{nest(MaxDepth + 1), "rejected: nested deeper"},
		{strings.Repeat("[", 1<<20), "rejected: nested deeper"},
		{strings.Repeat(" ", 4<<20) + "1", "rejected: limits.record_bytes"},
		{``, "rejected: empty"},
		{" \n", "rejected: not valid JSON"},
		{`{"a":`, "rejected: ends too soon"},
		{`{"a":01}`, "rejected: not valid JSON at byte"},
		{`{"a":[1,]}`, "rejected: not valid JSON at byte"},
		{"{\"a\":\"\t\"}", "rejected: not valid JSON at byte"},
		{"{}\n{}", "rejected: more follows"},
		{"plain words", "rejected: set format"},
		{"\xff\xfe{\x00}\x00", "rejected: UTF-16"},
		{frame(1, "{}"), "rejected: set schema_registry.url, and format"},
	} {
		expect(t, decodeValue(r, c[0]), c[1])
	}
	expect(t, decodeRecord(r, &kgo.Record{Key: []byte("k")}), "skip")
}

func TestBadUnicodeSpoilsOnlyTheFieldsThatHoldIt(t *testing.T) {
	r := newReader(t, config.Route{}, nil)
	r.Reset(&kgo.Record{Value: []byte(`{"lone":"\ud800","raw":"` + "\xff" + `","deep":{"bad":"\udc00","good":1},"fi\u006ee":["\u0000\ufffd"],"\ud800":1}`)})
	root := must(r.Value(t.Context()))
	field := func(v *Value, name string) string { return outcome(r, must(r.Field(v, name)), nil) }
	for _, name := range []string{"lone", "raw", "deep"} {
		expect(t, field(root, name), "rejected: invalid UTF-8")
	}
	expect(t, outcome(r, root, nil), "rejected: invalid UTF-8")
	expect(t, field(root, "fine"), `["\u0000\ufffd"]`)
	expect(t, field(must(r.Field(root, "deep")), "good"), "1")
	if must(r.Field(root, "\ufffd")) != nil {
		t.Error("a bad name was cleaned into a good one")
	}
}

func TestJSONPassedOnWholeDoesNotCountAgainstMaxValues(t *testing.T) {
	r := newReader(t, config.Route{}, nil)
	huge := `{"a":[` + strings.Repeat("0,", MaxValues) + `0]}`
	expect(t, decodeValue(r, huge), huge)
	_, err := r.Members(must(r.Field(&r.value, "a")))
	expect(t, outcome(r, &Value{}, err), "rejected: more fields and items")
	for range 2 {
		expect(t, decodeValue(r, "{}"), "{}")
	}
	if cap(r.values) > keptValues {
		t.Errorf("the reader still holds %d slots", cap(r.values))
	}
}

func TestReasonsQuoteNoPayload(t *testing.T) {
	r := newReader(t, config.Route{Envelope: config.EnvelopeDebezium}, nil)
	for _, value := range []string{`{"hunter2":hunter2}`, `{"op":"hunter2"}`, `{"schema":{"type":["hunter2"]},"payload":1}`} {
		if got := decodeValue(r, value); !strings.HasPrefix(got, "rejected") || strings.Contains(got, "hunter2") {
			t.Errorf("%s gave %s", value, got)
		}
	}
}

func TestTextIsTakenAsItIs(t *testing.T) {
	r := newReader(t, config.Route{Format: config.FormatText}, nil)
	expect(t, decodeValue(r, " {a}\r\n"), `" {a}\r\n"`)
	expect(t, decodeValue(r, "\xff"), "rejected: invalid UTF-8")
	expect(t, decodeValue(r, frame(1, "a")), "rejected: and format to avro")
}

func TestKeysAreTextUnlessTheRouteOrTheirFramingSaysOtherwise(t *testing.T) {
	fake, registry := fakeRegistry(t)
	seed(fake, "k", 1, sr.TypeAvro, `{"type":"record","name":"K","fields":[{"name":"a","type":"int"}]}`)
	avro := config.Route{Format: config.FormatAvro}
	local := config.Route{KeyFormat: config.FormatAvro, KeySchema: config.Schema{File: writeFile(t, "k.avsc", `"long"`)}}
	for _, c := range []struct {
		route              config.Route
		key, whole, fields string
	}{
		{config.Route{}, `{"a":1}`, `"{\"a\":1}"`, `{"a":1}`},
		{config.Route{}, `k0`, `"k0"`, "rejected: set key_format"},
		{config.Route{}, ``, `""`, "rejected: key: empty"},
		{config.Route{KeyFormat: config.FormatJSON}, `"a"`, `"a"`, `"a"`},
		{config.Route{KeyFormat: config.FormatJSON, Envelope: config.EnvelopeDebezium}, `{"schema":null,"payload":{"a":1}}`, `{"a":1}`, `{"a":1}`},
		{avro, frame(1, "\x02"), `{"a":1}`, `{"a":1}`},
		{avro, `17`, `"17"`, `17`},
		{config.Route{Format: config.FormatProtobuf}, frame(1, "\x02"), `{"a":1}`, `{"a":1}`},
		{config.Route{KeyFormat: config.FormatProtobuf}, frame(1, "\x02"), "rejected: set key_format: avro", "rejected: set key_format: avro"},
		{local, "\x04", `2`, `2`},
	} {
		r := newReader(t, c.route, registry)
		r.Reset(&kgo.Record{Key: []byte(c.key)})
		v, err := r.Key(t.Context())
		expect(t, outcome(r, v, err), c.whole)
		v, err = r.KeyFields(t.Context())
		expect(t, outcome(r, v, err), c.fields)
		r.Reset(&kgo.Record{})
		v, err = r.Key(t.Context())
		expect(t, outcome(r, v, err), "null")
	}
}
