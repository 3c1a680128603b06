package decode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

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
		ctx, cancel := context.WithTimeout(ctx, registry.timeout)
		defer cancel()
		subject := schemaKey{topic: topic, side: valueSide}.subject()
		kind, sources, err := registry.latest(ctx, subject)
		switch {
		case err != nil || sources == nil:
		case kind == sr.TypeJSON:
			root := parseJSONSchema([]byte(sources[len(sources)-1].text))
			r.value = r.jsonExample(root, root, 0)
			return &r.value, config.FormatJSON, nil
		default:
			s, err = compileRegistered(ctx, kind, sources)
		}
		if err != nil {
			return nil, "", fmt.Errorf("schema registry: subject %s: %w", subject, err)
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

// latest returns the sources of a subject's newest schema: that of the default
// context, or else of the one context that has the subject. With neither, there are none.
func (g *Registry) latest(ctx context.Context, subject string) (sr.SchemaType, []source, error) {
	found, err := g.latestIn(ctx, subject, defaultContext)
	if err == nil && len(found) == 0 && !g.pinned {
		var scopes []string
		if scopes, err = g.contexts(ctx); err == nil {
			found, err = g.latestIn(ctx, subject, scopes...)
		}
	}
	switch {
	case err != nil:
		return 0, nil, withoutSecrets(err)
	case len(found) == 0:
		return 0, nil, nil
	case len(found) > 1:
		return 0, nil, errAmbiguous(found)
	}
	sources, err := g.sources(ctx, found[0], "schema-latest")
	return found[0].Type, sources, err
}

func (g *Registry) latestIn(ctx context.Context, subject string, scopes ...string) ([]registered, error) {
	var all []registered
	for _, scope := range scopes {
		found, err := g.byVersion(ctx, qualify(scope, subject), -1)
		response, answered := errors.AsType[*sr.ResponseError](err)
		switch {
		case err == nil:
			all = append(all, found)
		case answered && response.StatusCode == http.StatusNotFound:
		case scope == defaultContext || !isUnavailable(err):
			return nil, err
		}
	}
	return all, nil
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
			v = t.convert(r, v)
		}
		if v.Kind == Invalid { // A date of zeros does not exist, so the records must say what this is.
			return Value{}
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

var (
	jsonKinds   = map[string]Kind{"boolean": Bool, "integer": Int, "number": Decimal, "string": String}
	jsonFormats = map[string]Kind{"date-time": Timestamp, "date": Date, "uuid": UUID}
)

// jsonExample gives an object with no members, which stands for any value, where a schema leaves the kind open.
func (r *Reader) jsonExample(s, root *jsonSchema, depth int) Value {
	v := r.plainJSONExample(s, root, depth)
	if s.ConnectType == "bytes" {
		v = Value{Kind: Bytes, data: []byte{0}}
	}
	if convert := connectConversion(s.Title, s.parameter); convert != nil {
		v = convert(r, v)
	}
	if v.Kind == Invalid {
		return Value{Kind: Object}
	}
	return v
}

func (r *Reader) plainJSONExample(s, root *jsonSchema, depth int) Value {
	inner := func(text []byte) Value { return r.jsonExample(parseJSONSchema(text), root, depth+1) }
	choices := s.branches()
	if fragment, local := strings.CutPrefix(s.Ref, "#/"); local && root.at("/"+fragment) != nil {
		choices = append(choices, root.at("/"+fragment))
	}
	switch types := s.types(); {
	case len(s.Properties) > 0:
		properties, _ := r.ParseJSON(s.Properties) // a failure leaves no members
		members, _ := r.Members(&properties)
		return r.exampleOf(Object, len(members), depth, func(i int) Value { return named(members[i].Name, inner(members[i].data)) })
	case len(choices) == 1 && depth < exampleDepth:
		return r.jsonExample(choices[0], root, depth+1)
	case len(types) != 1:
		return Value{Kind: Object}
	case types[0] == "array":
		return r.exampleOf(Array, 1, depth, func(int) Value { return inner(s.Items) })
	default:
		return Value{Kind: cmp.Or(jsonFormats[s.Format], jsonKinds[types[0]], Object)}
	}
}
