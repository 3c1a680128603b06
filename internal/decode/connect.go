package decode

import (
	"bytes"
	"encoding/base64"
	"strconv"

	"github.com/go-json-experiment/json"

	"oncesink/config"
)

const (
	cachedConnectSchemas     = 64
	cachedConnectSchemaBytes = 256 << 10
	// maxConnectDepth bounds how often a payload is scanned, which is once a level.
	maxConnectDepth = 64
)

// connectSchema is the schema that Connect's JsonConverter repeats in every record.
type connectSchema struct {
	// prefix is such a record up to its payload.
	prefix []byte
	root   *connectType
}

// connectType is the plan for typing a payload. It is nil where JSON's own types will do.
type connectType struct {
	fields map[string]*connectType
	// item types an array's items or a map's values.
	item *connectType
	// A map whose keys are not strings is an array of pairs, each typed by pair: its key by key, its value by item.
	pair, key *connectType
	isPair    bool
	// parse reads the wire type out of JSON, for convert to work on.
	parse, convert conversion
}

// connectNode is a schema as JsonConverter writes it.
type connectNode struct {
	Type       string            `json:"type"`
	Name       string            `json:"name"`
	Field      string            `json:"field"`
	Parameters map[string]string `json:"parameters"`
	Fields     []connectNode     `json:"fields"`
	Items      *connectNode      `json:"items"`
	Keys       *connectNode      `json:"keys"`
	Values     *connectNode      `json:"values"`
}

// readJSON parses a document and, on a route with an envelope, takes it out of a schema-and-payload wrapper.
func (r *Reader) readJSON(data []byte, last *lastSchemas) (Value, error) {
	if r.decoder.envelope == config.EnvelopeNone {
		return r.ParseJSON(data)
	}
	if payload, ok := r.payloadAfter(last.connect, data); ok {
		return r.typed(last.connect.root, payload)
	}
	document, err := r.ParseJSON(data)
	if err != nil || document.Kind != Object || document.m != 2 {
		return document, err
	}
	members := r.expanded(&document)
	declared, payload := lastNamed(members, "schema"), lastNamed(members, "payload")
	switch {
	case declared == nil || payload == nil || declared.Kind != Object && declared.Kind != Null:
		return document, nil
	case declared.Kind == Null:
		return *payload, nil
	}
	if last.connect, err = r.decoder.connectSchema(declared.data); err != nil {
		return Value{}, err
	}
	return r.typed(last.connect.root, *payload)
}

// payloadAfter spares scanning a schema, most of a record's bytes, that is the
// same as the last one. It leaves whatever is unusual to the full parse.
func (r *Reader) payloadAfter(known *connectSchema, data []byte) (Value, bool) {
	if known == nil || !bytes.HasPrefix(data, known.prefix) || data[len(data)-1] != '}' || r.tooDeep(data) {
		return Value{}, false
	}
	mark := len(r.values)
	payload, err := r.scanDocument(data[len(known.prefix):len(data)-1], false)
	if err != nil {
		r.truncate(mark)
	}
	return payload, err == nil
}

func (d *Decoder) connectSchema(text []byte) (*connectSchema, error) {
	key := string(text)
	if s, ok := d.connectSchemas.Get(key); ok {
		return s, nil
	}
	var node connectNode
	if json.Unmarshal(text, &node) != nil || node.Type == "" {
		return nil, reject("its schema is not one of Kafka Connect; check envelope")
	}
	if node.deeperThan(maxConnectDepth) {
		return nil, reject("its Connect schema is nested deeper than the limit of %d levels", maxConnectDepth)
	}
	s := &connectSchema{prefix: []byte(`{"schema":` + key + `,"payload":`), root: node.compile(false)}
	if len(key) <= cachedConnectSchemaBytes {
		d.connectSchemas.Add(key, s)
	}
	return s, nil
}

func (n *connectNode) deeperThan(levels int) bool {
	if n == nil || levels == 0 {
		return n != nil
	}
	for i := range n.Fields {
		if n.Fields[i].deeperThan(levels - 1) {
			return true
		}
	}
	return n.Items.deeperThan(levels-1) || n.Keys.deeperThan(levels-1) || n.Values.deeperThan(levels-1)
}

// compile plans a type. An operand is read by its parent's conversion.
func (n *connectNode) compile(operand bool) *connectType {
	if n == nil {
		return nil
	}
	t := &connectType{convert: connectConversion(n.Name, func(key string) string { return n.Parameters[key] })}
	switch n.Type {
	case "bytes":
		t.parse = parseBase64
	case "int8", "int16", "int32", "int64":
		if operand || t.convert != nil {
			t.parse = parseInteger
		}
	case "array":
		t.item = n.Items.compile(false)
	case "map":
		t.item = n.Values.compile(false)
		if key := n.Keys.compile(false); key != nil || t.item != nil {
			t.pair = &connectType{isPair: true, key: key, item: t.item}
		}
	case "struct":
		t.fields = map[string]*connectType{}
		for i := range n.Fields {
			if field := n.Fields[i].compile(t.convert != nil); field != nil {
				t.fields[n.Fields[i].Field] = field
			}
		}
	}
	if t.parse == nil && t.convert == nil && !t.hasMembers() {
		return nil
	}
	return t
}

func (t *connectType) hasMembers() bool {
	return t.item != nil || t.pair != nil || t.isPair || len(t.fields) > 0
}

var parseBase64 = from(String, func(r *Reader, v Value) Value {
	text, err := base64.StdEncoding.AppendDecode(r.text, v.data)
	if err != nil {
		return invalid("the schema says bytes, and the text is not base64")
	}
	return Value{Kind: Bytes, data: r.keep(text)}
})

var parseInteger = from(Number, func(_ *Reader, v Value) Value {
	n, err := strconv.ParseInt(string(v.data), 10, 64)
	if err != nil {
		return invalid("the schema's type needs a 64-bit integer")
	}
	return Integer(n)
})

// typed gives a payload the types that its schema declares.
func (r *Reader) typed(t *connectType, v Value) (Value, error) {
	r.hasSchema = true
	if t == nil {
		return v, nil
	}
	if t.hasMembers() && (v.Kind == Object || v.Kind == Array) {
		if err := r.typeMembers(t, &v); err != nil {
			return v, err
		}
	}
	if t.parse != nil {
		v = t.parse(r, v)
	}
	if t.convert != nil {
		v = t.convert(r, v)
	}
	return v, nil
}

func (r *Reader) typeMembers(t *connectType, v *Value) error {
	members, err := r.Members(v)
	if err != nil {
		return err
	}
	// The JSON text no longer says what the members do.
	v.data = nil
	for i, member := range members {
		memberType := t.item
		switch {
		case t.fields != nil:
			memberType = t.fields[string(member.Name)]
		case t.pair != nil && v.Kind == Array:
			memberType = t.pair
		case t.isPair && i == 0:
			memberType = t.key
		}
		if memberType == nil {
			continue
		}
		if member, err = r.typed(memberType, member); err != nil {
			return err
		}
		r.values[int(v.n)+i].set(member)
	}
	return nil
}
