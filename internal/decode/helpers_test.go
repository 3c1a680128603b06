package decode

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"oncesink/config"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newReader(t testing.TB, route config.Route, registry *Registry) *Reader {
	t.Helper()
	d, err := NewDecoder(route, config.Limits{RecordBytes: 4 << 20}, registry)
	if err != nil {
		t.Fatal(err)
	}
	return d.NewReader()
}

func writeFile(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func avroReader(t testing.TB, schema string) *Reader {
	t.Helper()
	return newReader(t, config.Route{Format: config.FormatAvro, Schema: config.Schema{File: writeFile(t, "s.avsc", schema)}}, nil)
}

func protoReader(t testing.TB, schema string) *Reader {
	t.Helper()
	return newReader(t, config.Route{Format: config.FormatProtobuf, Schema: config.Schema{File: writeFile(t, "s.proto", schema), Message: "M"}}, nil)
}

func fakeRegistry(t testing.TB, options ...srfake.Option) (*srfake.Registry, *Registry) {
	fake := srfake.New(options...)
	t.Cleanup(fake.Close)
	return fake, must(NewRegistry(config.Registry{URL: config.Secret(fake.URL())}))
}

func seed(fake *srfake.Registry, subject string, id int, kind sr.SchemaType, text string, references ...sr.SchemaReference) {
	fake.SeedSchema(subject, 1, id, sr.Schema{Type: kind, Schema: text, References: references})
}

func frame(id uint32, body string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, id)) + body
}

func testdata(name string) string { return string(must(os.ReadFile(filepath.Join("testdata", name)))) }

// fixture returns a record that testdata/generate.py wrote.
func fixture(name string) string {
	var records map[string][]byte
	if err := json.Unmarshal([]byte(testdata("records.json")), &records); err != nil || records[name] == nil {
		panic("no fixture " + name)
	}
	return string(records[name])
}

// outcome is a value as JSON, or "skip", or the reason after "rejected: " or "held: ".
func outcome(r *Reader, v *Value, err error) string {
	var text []byte
	if err == nil {
		text, err = r.AppendJSON(nil, v)
	}
	_, rejected := errors.AsType[*RejectError](err)
	switch {
	case err == nil:
		return string(text)
	case errors.Is(err, ErrSkip):
		return "skip"
	case rejected:
		return "rejected: " + err.Error()
	default:
		return "held: " + err.Error()
	}
}

func decodeRecord(r *Reader, record *kgo.Record) string {
	r.Reset(record)
	v, err := r.Value(context.Background())
	return outcome(r, v, err)
}

func decodeValue(r *Reader, value string) string {
	return decodeRecord(r, &kgo.Record{Value: []byte(value)})
}

// expect compares outcomes. After "rejected: " or "held: ", want is a part of the reason.
func expect(t testing.TB, got, want string) {
	t.Helper()
	for _, class := range []string{"rejected: ", "held: "} {
		if part, ok := strings.CutPrefix(want, class); ok && strings.HasPrefix(got, class) && strings.Contains(got, part) {
			return
		}
	}
	if got != want {
		t.Errorf("\n got %.2000s\nwant %.2000s", got, want)
	}
}

// fieldKinds lists the kinds of a value's top-level fields.
func fieldKinds(r *Reader, value string) string {
	r.Reset(&kgo.Record{Value: []byte(value)})
	var kinds []string
	for _, member := range must(r.Members(must(r.Value(context.Background())))) {
		kinds = append(kinds, member.Kind.String())
	}
	return strings.Join(kinds, ",")
}
