package decode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"oncesink/config"
)

// exampleDepth ends an example of a type that refers to itself.
const exampleDepth = 6

// Example returns a value with every field that a topic's schema declares, each
// of the kind that records would give it, and the schema's format. A map is an
// object with no members. The schema is the route's file, or else the latest of
// the subject <topic>-value. With neither, the value is nil.
func (r *Reader) Example(ctx context.Context, topic string) (*Value, config.Format, error) {
	r.Reset(&kgo.Record{})
	r.budget = MaxValues / 16
	s := r.decoder.value.local
	if registry := r.decoder.registry; s == nil && registry != nil {
		latest, err := registry.latest(ctx, topic+"-value")
		if latest == nil {
			return nil, "", err
		}
		if latest.Type == sr.TypeJSON {
			var root jsonSchema
			if err := json.Unmarshal([]byte(latest.Schema.Schema), &root); err != nil {
				return nil, "", fmt.Errorf("schema registry: schema %d: %w", latest.ID, err)
			}
			r.value = r.jsonExample(&root, &root, 0)
			return &r.value, config.FormatJSON, nil
		}
		var id schemaID
		frame, _ := new(sr.ConfluentHeader).AppendEncode(nil, latest.ID, nil) // it has no way to fail
		copy(id[:], frame)
		if s, err = registry.schema(ctx, id); err != nil {
			return nil, "", err
		}
	}
	switch {
	case s != nil && s.avro != nil:
		r.value = r.avroExample(s.avro, 0)
	case s != nil && len(s.messages) > 0:
		r.value = r.protoExample(s.messages[0], 0)
	default:
		return nil, "", nil
	}
	return &r.value, s.format, nil
}

// latest returns a subject's newest schema, or nil if there is no such subject.
func (g *Registry) latest(ctx context.Context, subject string) (*sr.SubjectSchema, error) {
	ctx, cancel := context.WithTimeout(ctx, g.timeout)
	defer cancel()
	found, err := g.client.SchemaByVersion(ctx, subject, -1)
	if response, ok := errors.AsType[*sr.ResponseError](err); ok && response.StatusCode == http.StatusNotFound {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("schema registry: subject %s: %w", subject, withoutSecrets(err))
	}
	return &found, nil
}

// exampleOf makes a container of count members, or of none where the example has grown too large.
func (r *Reader) exampleOf(kind Kind, count, depth int, member func(i int) Value) Value {
	first, err := r.reserve(count)
	if err != nil || depth >= exampleDepth {
		return Value{Kind: kind}
	}
	for i := range count {
		v := member(i) // it may move the arena
		r.values[first+i] = v
	}
	return container(kind, first, count)
}

func named(name []byte, v Value) Value {
	v.Name = name
	return v
}

func (r *Reader) avroExample(t *avroType, depth int) Value {
	switch t.wire {
	case avroUnion:
		branches := slices.DeleteFunc(slices.Clone(t.branches), func(b *avroType) bool { return b.wire == avroNull })
		if len(branches) != 1 {
			return Value{Kind: Object}
		}
		return r.avroExample(branches[0], depth)
	case avroRecord:
		v := r.exampleOf(Object, len(t.fields), depth, func(i int) Value { return named(t.names[i], r.avroExample(t.fields[i], depth+1)) })
		if t.convert != nil {
			return t.convert(r, v)
		}
		return v
	case avroArray:
		return r.exampleOf(Array, 1, depth, func(int) Value { return r.avroExample(t.item, depth+1) })
	}
	// Zeros are a value of every other type, but for bytes that hold a big-decimal.
	in := avroInput{rest: make([]byte, 8+min(t.size, maxDecimalBytes))}
	if t.wire == avroBytes {
		in.rest = []byte{6, 2, 0, 0}
	}
	var v Value
	if r.avroValue(&v, t, &in, 0) != nil || v.Kind == Invalid {
		return Value{Kind: Object}
	}
	return v
}

func (r *Reader) protoExample(m *protoMessage, depth int) Value {
	v := r.exampleOf(Object, len(m.fields), depth, func(i int) Value {
		f := &m.fields[i]
		one := func(int) Value { return r.protoFieldExample(f, depth+1) }
		switch {
		case f.isMap:
			return Value{Name: m.blank[i].Name, Kind: Object}
		case f.repeated:
			return named(m.blank[i].Name, r.exampleOf(Array, 1, depth, one))
		}
		return named(m.blank[i].Name, one(0))
	})
	if m.convert != nil {
		v = m.convert(r, v)
	}
	if v.Kind == Null || v.Kind == Invalid {
		return Value{Kind: Object}
	}
	return v
}

func (r *Reader) protoFieldExample(f *protoField, depth int) Value {
	if f.message != nil {
		return r.protoExample(f.message, depth)
	}
	slot, err := r.reserve(1)
	if err != nil {
		return Value{}
	}
	// Ones, since a date of zeros does not exist.
	r.protoScalar(slot, f, &protoItem{bits: 1, data: []byte{}})
	if v := r.values[slot]; f.symbols == nil {
		return v
	}
	return Value{Kind: String}
}

// jsonSchema is what JSON Schema says about a value's kind.
type jsonSchema struct {
	Type        jsontext.Value        `json:"type"`
	Format      string                `json:"format"`
	Ref         string                `json:"$ref"`
	Properties  jsontext.Value        `json:"properties"`
	Items       jsontext.Value        `json:"items"`
	OneOf       []jsonSchema          `json:"oneOf"`
	AnyOf       []jsonSchema          `json:"anyOf"`
	Definitions map[string]jsonSchema `json:"definitions"`
	Defs        map[string]jsonSchema `json:"$defs"`
}

// types returns the schema's types other than null.
func (s *jsonSchema) types() []string {
	var types []string
	if json.Unmarshal(s.Type, &types) != nil {
		types = []string{strings.Trim(string(s.Type), `"`)}
	}
	return slices.DeleteFunc(types, func(t string) bool { return t == "null" })
}

var (
	jsonKinds   = map[string]Kind{"boolean": Bool, "integer": Int, "number": Decimal, "string": String}
	jsonFormats = map[string]Kind{"date-time": Timestamp, "date": Date, "uuid": UUID}
)

// jsonExample gives an object with no members, which stands for any value, where a schema leaves the kind open.
func (r *Reader) jsonExample(s, root *jsonSchema, depth int) Value {
	inner := func(text []byte) Value {
		var member jsonSchema
		if json.Unmarshal(text, &member) != nil {
			return Value{Kind: Object}
		}
		return r.jsonExample(&member, root, depth+1)
	}
	choices := slices.DeleteFunc(slices.Concat(s.OneOf, s.AnyOf), func(c jsonSchema) bool { return len(c.types()) == 0 })
	for prefix, definitions := range map[string]map[string]jsonSchema{"#/definitions/": root.Definitions, "#/$defs/": root.Defs} {
		if name, ok := strings.CutPrefix(s.Ref, prefix); ok {
			choices = append(choices, definitions[name])
		}
	}
	switch types := s.types(); {
	case len(s.Properties) > 0:
		properties, _ := r.ParseJSON(s.Properties) // a failure leaves no members
		members, _ := r.Members(&properties)
		return r.exampleOf(Object, len(members), depth, func(i int) Value { return named(members[i].Name, inner(members[i].data)) })
	case len(choices) == 1 && depth < exampleDepth:
		return r.jsonExample(&choices[0], root, depth+1)
	case len(types) != 1:
		return Value{Kind: Object}
	case types[0] == "array":
		return r.exampleOf(Array, 1, depth, func(int) Value { return inner(s.Items) })
	default:
		return Value{Kind: cmp.Or(jsonFormats[s.Format], jsonKinds[types[0]], Object)}
	}
}
