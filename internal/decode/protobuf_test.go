package decode

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"pgregory.net/rapid"

	"oncesink/config"
)

func TestProtobufWrittenByPython(t *testing.T) {
	const zeros = `{"id":0,"big":0,"paid":false,"name":"",`
	for _, file := range []string{"testdata/order.proto", "testdata/order.desc"} {
		r := newReader(t, config.Route{Format: config.FormatProtobuf, Schema: config.Schema{File: file}}, nil)
		expect(t, decodeValue(r, fixture("protobuf full")), `{"id":-1,"big":18446744073709551615,"paid":true,"name":"Zürich","count":7,"state":"SENT",`+
			`"steps":[-1,300],"parts":{"-4":{"sku":"s1","next":{"sku":"s2"}}},"email":"a@example.com","at":"1969-12-31T23:59:59.5Z","took":"PT-25H-1.5S",`+
			`"wrapped":9,"extra":{"list":[1.5,null,"x",{"yes":true}]},"day":"2024-02-29","opens":"08:30:00.000001","meeting":"2026-03-01T00:00:00Z","rate":"0.10","price":-123.45}`)
		expect(t, decodeValue(r, fixture("protobuf zeros")), zeros+`"count":0,"state":7,"steps":[],"parts":{},"phone":0,"at":"1970-01-01T00:00:00Z","wrapped":0}`)
		expect(t, decodeValue(r, fixture("protobuf zoned")), zeros+`"state":"NEW","steps":[],"parts":{},"meeting":"2026-07-01T10:00:00Z"}`)
		expect(t, decodeValue(r, ""), zeros+`"state":"NEW","steps":[],"parts":{}}`)
	}
}

// nestProto wraps nothing in field 1, depth times.
func nestProto(depth int) string {
	var inner []byte
	for range depth {
		inner = protowire.AppendBytes([]byte{0x0a}, inner)
	}
	return string(inner)
}

func TestProtobufAtItsEdges(t *testing.T) {
	var wide strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&wide, "int32 f%d = %d;", i, i+1)
	}
	proto3 := func(fields string) string {
		return `syntax = "proto3"; import "google/type/date.proto"; message M {` + fields + `}`
	}
	for _, c := range [][3]string{
		{proto3(`repeated int32 a = 1; int32 b = 2;`), "\x08\x01\x10\x05\x0a\x02\x02\x03\x18\x09\x08\x04", `{"a":[1,2,3,4],"b":5}`},
		{proto3(`map<string, M> m = 1;`), "\x0a\x00", `{"m":{"":{"m":{}}}}`},
		{`syntax = "proto2"; message M { optional int32 a = 1 [default = 5]; optional group G = 2 { optional int32 b = 1; } }`, "\x13\x08\x01\x14", `{"g":{"b":1}}`},
		{`edition = "2023"; message M { int32 a = 1; int32 b = 2 [features.field_presence = IMPLICIT]; }`, "", `{"b":0}`},
		{proto3(`google.type.Date d = 1;`), "\x0a\x02\x08\x01", "rejected: partial"},
		{proto3(`string s = 1;`), "\x0a\x01\xff", "rejected: invalid UTF-8"},
		{proto3(`string s = 1;`), "\x08\x01", "rejected: field s has another wire type"},
		{proto3(`string s = 1;`), "\x0a\xff\xff\xff\xff\xff\xff\xff\xff\x7f", "rejected: impossible tag or length"},
		{proto3(`repeated fixed32 a = 1;`), "\x0a\x05abcde", "rejected: not valid Protobuf"},
		{proto3(`string s = 1;`), frame(1, "\x00"), "rejected: set schema_registry.url in place of schema.file"},
		{proto3(`string s = 1;`), `{"s":"a"}`, "rejected: set format: json"},
		{proto3(`M m = 1;`), nestProto(MaxDepth), "rejected: nested deeper"},
		{proto3(`repeated W w = 1; message W {` + wide.String() + `}`), strings.Repeat("\x0a\x00", 5000), "rejected: more fields and items"},
	} {
		expect(t, decodeValue(protoReader(t, c[0]), c[1]), c[2])
	}
}

func TestSchemaFilesThatCannotServeSayWhy(t *testing.T) {
	two := writeFile(t, "two.proto", `syntax = "proto3"; package p; message A {} message B {}`)
	for _, c := range []struct {
		format config.Format
		schema config.Schema
		want   string
	}{
		{config.FormatAvro, config.Schema{}, "needs schema_registry.url or schema.file"},
		{config.FormatAvro, config.Schema{File: two}, "not an Avro schema"},
		{config.FormatJSON, config.Schema{File: two}, "needs format: avro or protobuf"},
		{config.FormatProtobuf, config.Schema{File: two}, "p.A, p.B"},
		{config.FormatProtobuf, config.Schema{File: two, Message: "C"}, "p.A, p.B"},
		{config.FormatProtobuf, config.Schema{File: two + "-missing.proto"}, "no such file"},
		{config.FormatProtobuf, config.Schema{File: "testdata/order.avsc"}, "descriptor set"},
		{config.FormatProtobuf, config.Schema{File: writeFile(t, "a.proto", `import "gone.proto";`)}, `import "gone.proto"`},
	} {
		_, err := NewDecoder(config.Route{Format: c.format, Schema: c.schema}, config.Limits{}, nil)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestProtoImportsAreFoundInTheFoldersAbove(t *testing.T) {
	common := writeFile(t, "common.proto", `syntax = "proto3"; message C { int32 n = 1; }`)
	path := filepath.Join(filepath.Dir(common), "v1", "m.proto")
	if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte("\xef\xbb\xbf"+`syntax = "proto3"; import "common.proto"; message M { C c = 1; }`), 0o600); err != nil {
		t.Fatal(err)
	}
	r := newReader(t, config.Route{Format: config.FormatProtobuf, Schema: config.Schema{File: path}}, nil)
	expect(t, decodeValue(r, "\x0a\x00"), `{"c":{"n":0}}`)
}

// everyKind declares each kind of field as plain, optional, repeated, unpacked, in a map and in a oneof.
func everyKind() string {
	var fields, oneof strings.Builder
	number := 0
	add := func(to *strings.Builder, kind, options string) {
		number += 17
		fmt.Fprintf(to, "%s f%d = %[2]d %s;\n", kind, number, options)
	}
	for i, kind := range strings.Fields("int32 int64 uint32 uint64 sint32 sint64 fixed32 fixed64 sfixed32 sfixed64 bool string float double bytes E M") {
		add(&fields, kind, "")
		add(&fields, "optional "+kind, "")
		add(&fields, "repeated "+kind, "")
		add(&fields, "repeated "+kind, "[packed = false]")
		add(&fields, "map<"+[]string{"string", "sint64", "bool", "fixed64"}[i%4]+", "+kind+">", "")
		add(&oneof, kind, "")
	}
	return `syntax = "proto3"; enum E { A = 0; B = 1; } message M {` + fields.String() + `oneof o {` + oneof.String() + `}}`
}

func drawMessage(t *rapid.T, d protoreflect.MessageDescriptor, depth int) *dynamicpb.Message {
	m := dynamicpb.NewMessage(d)
	for range rapid.IntRange(0, 10*depth).Draw(t, "fields") {
		switch f := d.Fields().Get(int(rapid.Uint32().Draw(t, "field") * 2654435761 % uint32(d.Fields().Len()))); {
		case f.IsMap():
			m.Mutable(f).Map().Set(drawField(t, f.MapKey(), depth).MapKey(), drawField(t, f.MapValue(), depth))
		case f.IsList():
			m.Mutable(f).List().Append(drawField(t, f, depth))
			m.Mutable(f).List().Append(drawField(t, f, depth))
		default:
			m.Set(f, drawField(t, f, depth))
		}
	}
	return m
}

func drawField(t *rapid.T, f protoreflect.FieldDescriptor, depth int) protoreflect.Value {
	if f.Message() != nil {
		return protoreflect.ValueOfMessage(drawMessage(t, f.Message(), depth-1))
	}
	generators := map[string]*rapid.Generator[any]{
		"int32": rapid.Int32().AsAny(), "int64": rapid.Int64().AsAny(), "uint32": rapid.Uint32().AsAny(), "uint64": rapid.Uint64().AsAny(),
		"bool": rapid.Bool().AsAny(), "float": rapid.Float32().AsAny(), "double": rapid.Float64().AsAny(),
		"string": rapid.String().AsAny(), "bytes": rapid.SliceOf(rapid.Byte()).AsAny(),
		"enum": rapid.SampledFrom([]protoreflect.EnumNumber{0, 1, -2}).AsAny(),
	}
	kind := strings.NewReplacer("sfixed", "int", "fixed", "uint", "sint", "int").Replace(f.Kind().String())
	return protoreflect.ValueOf(generators[kind].Draw(t, kind))
}

// plainMessage is what a message should decode to, for encoding/json to write.
func plainMessage(m protoreflect.Message) map[string]any {
	fields := map[string]any{}
	for i := range m.Descriptor().Fields().Len() {
		switch f := m.Descriptor().Fields().Get(i); {
		case f.IsMap():
			entries := map[string]any{}
			m.Get(f).Map().Range(func(key protoreflect.MapKey, v protoreflect.Value) bool {
				entries[key.String()] = plainField(f.MapValue(), v)
				return true
			})
			fields[string(f.Name())] = entries
		case f.IsList():
			items := []any{}
			for i := range m.Get(f).List().Len() {
				items = append(items, plainField(f, m.Get(f).List().Get(i)))
			}
			fields[string(f.Name())] = items
		case m.Has(f) || !f.HasPresence():
			fields[string(f.Name())] = plainField(f, m.Get(f))
		}
	}
	return fields
}

func plainField(f protoreflect.FieldDescriptor, v protoreflect.Value) any {
	switch {
	case f.Message() != nil:
		return plainMessage(v.Message())
	case f.Enum() != nil && f.Enum().Values().ByNumber(v.Enum()) != nil:
		return f.Enum().Values().ByNumber(v.Enum()).Name()
	case f.Kind() == protoreflect.BytesKind:
		return append([]byte{}, v.Bytes()...)
	default:
		return v.Interface()
	}
}

// Messages are joined end to end, so that the rules of merging are compared too.
func TestProtobufAgreesWithTheLibrary(t *testing.T) {
	r := protoReader(t, everyKind())
	descriptor := must(loadProtoSource(writeFile(t, "m.proto", everyKind())))[0].Messages().Get(0)
	rapid.Check(t, func(t *rapid.T) {
		var data []byte
		for range rapid.IntRange(1, 4).Draw(t, "messages") {
			data = must(proto.MarshalOptions{}.MarshalAppend(data, drawMessage(t, descriptor, 3)))
		}
		merged := dynamicpb.NewMessage(descriptor)
		if err := proto.Unmarshal(data, merged); err != nil {
			t.Fatal(err)
		}
		if got, want := decodeValue(r, string(data)), string(must(json.Marshal(plainMessage(merged)))); !sameJSON(got, want) {
			t.Fatalf("\n got %s\nwant %s", got, want)
		}
	})
}

func TestOccurrencesOfAMessageMergeUnlessARivalCameBetween(t *testing.T) {
	r := protoReader(t, `syntax = "proto3"; message M { oneof o { P p = 1; int32 n = 2; } } message P { int32 a = 1; int32 b = 2; }`)
	const a, b = "\x0a\x02\x08\x01", "\x0a\x02\x10\x02"
	expect(t, decodeValue(r, a+b), `{"p":{"a":1,"b":2}}`)
	expect(t, decodeValue(r, a+"\x10\x01"+b), `{"p":{"a":0,"b":2}}`)
}

func TestAFieldWhoseConversionGrowsTheArenaKeepsItsValue(t *testing.T) {
	r := protoReader(t, `syntax = "proto3"; import "confluent/meta.proto";
		message M { string s = 1 [(confluent.field_meta) = {params: [{key: "connect.name", value: "io.debezium.data.Json"}]}]; }`)
	const document = `{"a":1,"b":2,"c":3}`
	expect(t, decodeValue(r, string(protowire.AppendString([]byte{0x0a}, document))), `{"s":`+document+`}`)
}

func TestABareMessageOfAnotherTypeIsNotARowOfZeros(t *testing.T) {
	r := protoReader(t, `syntax = "proto3"; message M { int32 a = 1; }`)
	expect(t, decodeValue(r, "\x10\x01\x18\x02"), "rejected: none of its fields")
	expect(t, decodeValue(r, "\x10\x01\x08\x02"), `{"a":2}`)
	expect(t, decodeValue(r, ""), `{"a":0}`)
}
