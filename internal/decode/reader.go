package decode

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Reader decodes one record at a time, in memory that it reuses.
// It serves one goroutine at a time.
type Reader struct {
	arena
	decoder *Decoder
	record  *kgo.Record
	size    int
	json    jsonScanner

	value, key, keyFields Value
	lastValue, lastKey    lastSchemas

	change             Change
	parsed             parsed
	before, headerCode Value
	// hasSchema is set once a schema has typed the part of the record that is being read.
	hasSchema bool
}

// parsed is how the first call of Change on a record ended.
type parsed struct {
	done      bool
	err       error
	hasSchema bool
	budget    int
}

// lastSchemas spares a run of records with one schema the shared caches and their locks.
type lastSchemas struct {
	id         schemaID
	registered *schema
	connect    *connectSchema
}

// NewReader returns a Reader for the decoder's route.
func (d *Decoder) NewReader() *Reader { return &Reader{decoder: d} }

// Reset turns to a new record, and ends the life of every Value read before.
func (r *Reader) Reset(record *kgo.Record) {
	r.record, r.size = record, len(record.Key)+len(record.Value)
	for _, header := range record.Headers {
		r.size += len(header.Key) + len(header.Value)
	}
	r.reset(r.size)
	r.parsed = parsed{}
}

// Record returns the record that is being read.
func (r *Reader) Record() *kgo.Record { return r.record }

// Value returns the row that the record inserts. The error is ErrSkip,
// a *RejectError, or a failure to get a schema from the registry.
func (r *Reader) Value(ctx context.Context) (*Value, error) {
	c, err := r.Change(ctx)
	if err != nil {
		return nil, err
	}
	return c.Row, r.decoder.Insertable(c, false)
}

// Key decodes the record's key for use as a whole. It is text unless key_format
// or the schema registry's framing says otherwise. A nil key is Null.
func (r *Reader) Key(ctx context.Context) (*Value, error) {
	return r.readKey(ctx, &r.decoder.key, &r.key)
}

// KeyFields is Key for paths into the key: what Key takes as text by default, it parses as JSON.
func (r *Reader) KeyFields(ctx context.Context) (*Value, error) {
	r.hasSchema = false
	key, err := r.readKey(ctx, &r.decoder.keyFields, &r.keyFields)
	cameAsJSON := key.Kind == Object && key.data != nil
	r.change.SchemalessKey = cameAsJSON && r.isSchemaless()
	return key, err
}

func (r *Reader) readKey(ctx context.Context, p *part, into *Value) (*Value, error) {
	var err error
	if *into = (Value{}); r.record.Key != nil {
		*into, err = r.read(ctx, p, r.record.Key, &r.lastKey)
	}
	return into, err
}

// Members returns an object's fields or an array's items, in order, and nil for
// other kinds. Nested JSON is expanded on the first call. An absent field is not
// among them. Its only error is a *RejectError.
func (r *Reader) Members(v *Value) ([]Value, error) {
	if v.Kind != Object && v.Kind != Array {
		return nil, nil
	}
	if v.lazy {
		if err := r.expand(v); err != nil {
			return nil, err
		}
	}
	return r.expanded(v), nil
}

// Field returns an object's last field of exactly that name, or nil.
// Its only error is a *RejectError.
func (r *Reader) Field(v *Value, name string) (*Value, error) {
	if v.Kind != Object {
		return nil, nil
	}
	members, err := r.Members(v)
	return lastNamed(members, name), err
}

func lastNamed(members []Value, name string) *Value {
	for i := len(members) - 1; i >= 0; i-- {
		if string(members[i].Name) == name {
			return &members[i]
		}
	}
	return nil
}

// member returns a copy of an expanded object's field, or Null.
func (r *Reader) member(object *Value, name string) Value {
	if object.Kind == Object && !object.lazy {
		if field := lastNamed(r.expanded(object), name); field != nil {
			return *field
		}
	}
	return Value{}
}
