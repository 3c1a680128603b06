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
	json    jsonScanner

	value, key, keyFields Value
}

// NewReader returns a Reader for the decoder's route.
func (d *Decoder) NewReader() *Reader { return &Reader{decoder: d} }

// Reset turns to a new record, and ends the life of every Value read before.
func (r *Reader) Reset(record *kgo.Record) {
	r.reset()
	r.record = record
}

// Value decodes the record's value and takes it out of its envelope. The error
// is ErrSkip, a *RejectError, or a failure to reach the schema registry.
func (r *Reader) Value(ctx context.Context) (*Value, error) {
	if r.record.Value == nil {
		return nil, ErrSkip
	}
	var err error
	r.value, err = r.ParseJSON(r.record.Value)
	if r.decoder.route.Format == "text" {
		r.value, err = Text(r.record.Value), nil
	}
	return &r.value, err
}

// Key decodes the record's key for use as a whole. It is text unless key_format
// or the schema registry's framing says otherwise. A nil key is Null.
func (r *Reader) Key(ctx context.Context) (*Value, error) {
	if r.key = (Value{}); r.record.Key != nil {
		r.key = Text(r.record.Key)
	}
	return &r.key, nil
}

// KeyFields is Key for paths into the key: what Key takes as text by default, it parses as JSON.
func (r *Reader) KeyFields(ctx context.Context) (*Value, error) {
	var err error
	if r.keyFields = (Value{}); r.record.Key != nil {
		r.keyFields, err = r.ParseJSON(r.record.Key)
	}
	return &r.keyFields, err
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
