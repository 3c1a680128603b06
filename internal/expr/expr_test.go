package expr

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/decode"
)

// judge returns "true", "false", or the reason for which the record is rejected.
func judge(t *testing.T, route config.Route, text string, record *kgo.Record) string {
	t.Helper()
	condition, err := CompileCondition("when", text)
	if err != nil {
		t.Fatal(err)
	}
	decoder, err := decode.NewDecoder(route, config.Limits{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	reader := decoder.NewReader()
	reader.Reset(record)
	change, err := reader.Change(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	holds, err := condition.Holds(t.Context(), Scope{Reader: reader, Change: change, TopicID: new(decode.UUIDOf(nil, [16]byte{1}))})
	if rejection, ok := errors.AsType[*decode.RejectError](err); ok {
		return rejection.Reason
	} else if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprint(holds)
}

func wantTrue(t *testing.T, route config.Route, record *kgo.Record, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if got := judge(t, route, text, record); got != "true" {
			t.Errorf("%s: %s", text, got)
		}
	}
}

func TestAnExpressionSeesEveryPartOfARecord(t *testing.T) {
	record := &kgo.Record{
		Topic: "orders", Partition: 3, Offset: 9, Timestamp: time.Unix(100, 0), Key: []byte(`{"id":7}`),
		Headers: []kgo.RecordHeader{{Key: "ce-type", Value: []byte("old")}, {Key: "ce-type", Value: []byte("gone")}, {Key: "none"}},
		Value: []byte(`{"s":" Gone ","n":9007199254740993,"padded":9007199254740993.00,"u":18446744073709551615,"f":1.5,"z":null,
			"o":{"b":1,"a":2,"b":3},"items":[{"qty":0},{"qty":2}],"tags":["x","y"],"huge":1e999}`),
	}
	wantTrue(t, config.Route{}, record,
		`value.s.trim().lowerAscii() == 'gone'`,
		`value.n == 9007199254740993 && value.n != 9007199254740992 && value.padded - 1 == 9007199254740992`,
		`value.u == 18446744073709551615u && value.f > 1 && value.o.a == 2.0`,
		`has(value.z) && value.z == null && !has(value.nope) && !has(value.z.a) && value.?nope.?a.orValue(true)`,
		`value.o == {'a': 2, 'b': 3} && {'a': 2, 'b': 3} == value.o && value.o != null && size(value.o) == 2 && 'a' in value.o`,
		`value.o.map(k, k) == ['b', 'a'] && type(value.o) == map`,
		`value.items.exists(change, change.qty > 1) && value.items[0].qty == 0 && value.items == [{'qty': 0}, {'qty': 2}]`,
		`'y' in value.tags && value.tags.join('-') == 'x-y' && value.tags + ['z'] == ['x', 'y', 'z']`,
		`key.id == 7`,
		`header['ce-type'] == 'gone' && header.none == null && !has(header.other)`,
		`kafka.topic == 'orders' && kafka.partition == 3 && kafka.offset == 9 && kafka.topic_id.startsWith('01')`,
		`kafka.timestamp == timestamp('1970-01-01T00:01:40Z') && !has(change.op)`)
	wantTrue(t, config.Route{Format: config.FormatText}, &kgo.Record{Key: []byte("42"), Value: []byte("a line")},
		`key == '42' && value.matches('^a l')`)
	wantTrue(t, config.Route{}, &kgo.Record{Key: []byte("not json")}, `key == 'not json' && value == null`)
	wantTrue(t, config.Route{Envelope: config.EnvelopeDebezium},
		&kgo.Record{Value: []byte(`{"op":"u","source":{"lsn":5},"before":{"v":1},"after":{"v":2}}`)},
		`change.op == 'u' && change.before.v < value.v && change.source.lsn == 5 && key == null`)
}

func TestDeclaredTypesKeepTheirMeaning(t *testing.T) {
	file := filepath.Join(t.TempDir(), "r.avsc")
	const schema = `{"type":"record","name":"R","fields":[{"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},
		{"name":"b","type":"bytes"},{"name":"f","type":"float"},{"name":"l","type":{"type":"array","items":"int"}}]}`
	if err := os.WriteFile(file, []byte(schema), 0o600); err != nil {
		t.Fatal(err)
	}
	wantTrue(t, config.Route{Format: config.FormatAvro, Schema: config.Schema{File: file}},
		&kgo.Record{Value: []byte("\xd0\x0f" + "\x02a" + "\xcd\xcc\xcc\x3d" + "\x02\x06\x00")},
		`value.at == timestamp('1970-01-01T00:00:01Z') && value.b == b'a' && value.f == 0.1 && value.l == [3]`)
}

func TestAMistakeIsReportedByLineAndColumn(t *testing.T) {
	for text, want := range map[string]string{
		"value.a == 1 &&\n  valeu.b": "when: line 2, column 3: undeclared reference to 'valeu'",
		"value.a = 1":                "when: line 1, column 9: Syntax error",
		"kafka.ofset > 1":            "when: line 1, column 6: kafka has only the fields topic,",
		"value.a.matches('(')":       "when: line 1, column 17: invalid matches argument",
		"'gone'":                     "when: line 1, column 1: the expression is of type string",
		"{'a':1}.map(k, k)[0] == ''": "when: line 1, column 1: a map that is written out",
	} {
		if _, err := CompileCondition("when", text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: %v, want %s", text, err, want)
		}
	}
}

func TestAFailureQuotesNothingOfTheRecord(t *testing.T) {
	record := &kgo.Record{Value: []byte(`{"s":"s3cret(","z":null,"o":{},"big":99999999999999999999}`)}
	for text, want := range map[string]string{
		`value.gone`:                        `the record has no field "gone"; where a field may be absent or null, test it first, as in has(`,
		`value.o[value.s] == 1`:             "lacks a field",
		`value.z > 1`:                       "is null, or of a type",
		`value.z`:                           "not true or false",
		`int(value.s) == 1`:                 "has(",
		`timestamp(value.s) > timestamp(0)`: "has(",
		`'a'.matches(value.s)`:              "has(",
		`value.big > 1`:                     "more than 64 bits",
	} {
		if got := judge(t, config.Route{}, text, record); !strings.Contains(got, want) || strings.Contains(got, "s3cret") {
			t.Errorf("%s: %s", text, got)
		}
	}
}

func TestTheWorkOnOneRecordIsBounded(t *testing.T) {
	record := &kgo.Record{Value: []byte(`{"l":[` + strings.Repeat("1,", 2000) + `1],"s":"` + strings.Repeat("x", 1<<20) + `"}`)}
	for _, text := range []string{`value.l.all(a, value.l.all(b, a == b))`, `value.l.all(a, value.s != null) || true`} {
		if got := judge(t, config.Route{}, text, record); !strings.Contains(got, "more work") {
			t.Errorf("%s: %s", text, got)
		}
	}
	wantTrue(t, config.Route{}, record, `value.l.all(a, a == 1)`)
}
