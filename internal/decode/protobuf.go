package decode

import (
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

func errNotProtobuf() error {
	return malformed("not valid Protobuf: it ends too soon, or holds an impossible tag or length")
}

// indexedMessage reads the path to a message that follows the id in a Confluent frame.
func indexedMessage(messages []*protoMessage, data []byte) (*protoMessage, []byte) {
	in := avroInput{rest: data}
	steps := in.long()
	if steps == 0 && !in.bad && len(messages) > 0 {
		return messages[0], in.rest
	}
	var message *protoMessage
	for range steps {
		i, ok := in.index(len(messages))
		if !ok {
			return nil, nil
		}
		message = messages[i]
		messages = message.nested
	}
	return message, in.rest
}

// protoItem is one occurrence of a field on the wire.
type protoItem struct {
	number protowire.Number
	wire   protowire.Type
	bits   uint64
	data   []byte
}

// next reads a tag and its value, and returns what follows.
func (item *protoItem) next(in []byte) ([]byte, bool) {
	var size int
	if item.number, item.wire, size = protowire.ConsumeTag(in); size < 0 || item.number > protowire.MaxValidNumber {
		return nil, false
	}
	return item.nextValue(in[size:])
}

func (item *protoItem) nextValue(in []byte) ([]byte, bool) {
	size := -1
	switch item.wire {
	case protowire.VarintType:
		item.bits, size = protowire.ConsumeVarint(in)
	case protowire.Fixed64Type:
		item.bits, size = protowire.ConsumeFixed64(in)
	case protowire.Fixed32Type:
		var bits uint32
		bits, size = protowire.ConsumeFixed32(in)
		item.bits = uint64(bits)
	case protowire.BytesType:
		item.data, size = protowire.ConsumeBytes(in)
	case protowire.StartGroupType:
		item.data, size = protowire.ConsumeGroup(item.number, in)
	default:
	}
	if size < 0 {
		return nil, false
	}
	return in[size:], true
}

func (r *Reader) readProtobuf(m *protoMessage, data []byte) (Value, error) {
	return r.protoMessage(m, data, 1)
}

// readBareProtobuf reads by a schema that need not be the writer's. No bytes at
// all are a message whose fields are all zero, but a message of another type must not pass for one.
func (r *Reader) readBareProtobuf(m *protoMessage, data []byte) (Value, error) {
	var item protoItem
	for rest := data; len(rest) > 0; {
		var ok bool
		if rest, ok = item.next(rest); !ok || m.field(item.number) != nil {
			break
		}
		if len(rest) == 0 {
			return Value{}, malformed("none of its fields is in the Protobuf schema")
		}
	}
	return r.readProtobuf(m, data)
}

// protoMessage gives each field of m a slot, fills the slots from the wire, and closes up those left unset.
func (r *Reader) protoMessage(m *protoMessage, data []byte, depth int) (Value, error) {
	if depth > MaxDepth {
		return Value{}, errTooDeep()
	}
	first, err := r.reserve(len(m.fields))
	if err != nil {
		return Value{}, err
	}
	copy(r.values[first:], m.blank)
	if m.hasLists {
		if err := r.reserveLists(m, data, first); err != nil {
			return Value{}, err
		}
	}
	var item protoItem
	for len(data) > 0 {
		var ok bool
		if data, ok = item.next(data); !ok {
			return Value{}, errNotProtobuf()
		}
		f := m.field(item.number)
		switch {
		case f == nil:
		case item.wire != f.wire && !f.packs(&item):
			return Value{}, malformed("not valid Protobuf for its schema: field %s has another wire type", m.blank[f.slot].Name)
		case f.repeated:
			err = r.protoAppend(f, &item, first+f.slot, depth)
		default:
			err = r.protoSet(f, &item, first)
		}
		if err != nil {
			return Value{}, err
		}
	}
	count := len(m.fields)
	if m.hasPresence {
		if count, err = r.protoFinish(m, first, depth); err != nil {
			return Value{}, err
		}
	}
	if m.convert != nil {
		return m.convert(r, container(Object, first, count)), nil
	}
	return container(Object, first, count), nil
}

// reserveLists counts each repeated field's items, which may be scattered, so that they can be put side by side.
func (r *Reader) reserveLists(m *protoMessage, data []byte, first int) error {
	var item protoItem
	for len(data) > 0 {
		var ok bool
		if data, ok = item.next(data); !ok {
			return errNotProtobuf()
		}
		if f := m.field(item.number); f != nil && f.repeated {
			r.values[first+f.slot].n += int64(f.count(&item))
		}
	}
	for i := range m.fields {
		if m.fields[i].repeated {
			start, err := r.reserve(int(r.values[first+i].n))
			if err != nil {
				return err
			}
			r.values[first+i].n = int64(start)
		}
	}
	return nil
}

// packs reports whether item is a run of f's values.
func (f *protoField) packs(item *protoItem) bool {
	return f.repeated && item.wire == protowire.BytesType && f.wire != protowire.BytesType && f.message == nil
}

// count is never less than the number of values that protoAppend takes from item.
func (f *protoField) count(item *protoItem) int {
	switch {
	case !f.packs(item):
		return 1
	case f.wire == protowire.Fixed32Type:
		return len(item.data) / 4
	case f.wire == protowire.Fixed64Type:
		return len(item.data) / 8
	}
	count := 0
	for _, b := range item.data {
		if b <= math.MaxInt8 {
			count++
		}
	}
	return count
}

func (r *Reader) protoAppend(f *protoField, item *protoItem, slot, depth int) error {
	add := func() int {
		list := &r.values[slot]
		list.m++
		return int(list.n) + int(list.m) - 1
	}
	switch {
	case f.packs(item):
		packed := protoItem{wire: f.wire}
		for data := item.data; len(data) > 0; {
			var ok bool
			if data, ok = packed.nextValue(data); !ok {
				return errNotProtobuf()
			}
			r.protoScalar(add(), f, &packed)
		}
	case f.message == nil:
		r.protoScalar(add(), f, item)
	default:
		v, err := r.protoNested(f, item.data, depth)
		if err != nil {
			return err
		}
		v.Name = nil
		if f.isMap {
			v = r.mapEntry(r.expanded(&v))
		}
		r.values[add()] = v
	}
	return nil
}

// mapEntry names an entry's value by its key.
func (r *Reader) mapEntry(entry []Value) Value {
	key, v := &entry[0], entry[1]
	text, err := r.AppendText(r.text, key)
	if err != nil {
		text = append(text, notUTF8)
	}
	v.Name = r.keep(text)
	return v
}

// protoSet stores a singular field, of which the last occurrence wins. A
// message waits as bytes for protoFinish, because its occurrences merge.
func (r *Reader) protoSet(f *protoField, item *protoItem, first int) error {
	for _, rival := range f.rivals {
		r.values[first+rival].shape = unset
	}
	v := &r.values[first+f.slot]
	wasUnset := v.shape == unset
	switch v.shape = Plain; {
	case f.message == nil:
		r.protoScalar(first+f.slot, f, item)
	case wasUnset || len(v.data) == 0:
		v.data = slices.Clip(item.data)
	default:
		before := cap(v.data)
		if v.data = append(v.data, item.data...); cap(v.data) > before {
			return r.spend(cap(v.data) / valueBytes)
		}
	}
	return nil
}

// protoFinish decodes the waiting messages, drops the unset fields, and returns how many are left.
func (r *Reader) protoFinish(m *protoMessage, first, depth int) (int, error) {
	count := 0
	for i := range m.fields {
		if r.values[first+i].shape == unset {
			continue
		}
		if f := &m.fields[i]; f.message != nil && !f.repeated {
			v, err := r.protoNested(f, r.values[first+i].data, depth)
			if err != nil {
				return 0, err
			}
			r.values[first+i].set(v)
		}
		if count != i {
			r.values[first+count] = r.values[first+i]
		}
		count++
	}
	return count, nil
}

func (r *Reader) protoNested(f *protoField, data []byte, depth int) (Value, error) {
	if f.wire == protowire.StartGroupType {
		// A group has no length, so every level above it has scanned it.
		if err := r.spend(len(data) / valueBytes); err != nil {
			return Value{}, err
		}
	}
	if f.repeated && !f.isMap {
		depth++
	}
	return r.protoMessage(f.message, data, depth+1)
}

// protoScalar overwrites a slot, and keeps its name.
func (r *Reader) protoScalar(slot int, f *protoField, item *protoItem) {
	v, bits := &r.values[slot], item.bits
	v.Kind, v.data = Int, nil
	switch f.kind {
	case protoreflect.StringKind:
		v.setText(item.data)
	case protoreflect.BytesKind:
		v.Kind, v.data = Bytes, item.data
	case protoreflect.BoolKind:
		v.Kind, v.n = Bool, int64(min(bits, 1))
	case protoreflect.Int32Kind, protoreflect.Sfixed32Kind:
		v.n = int64(int32(bits))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		v.n = int64(uint32(bits))
	case protoreflect.Sint32Kind:
		v.n = protowire.DecodeZigZag(bits & math.MaxUint32)
	case protoreflect.Sint64Kind:
		v.n = protowire.DecodeZigZag(bits)
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		if v.n = int64(bits); v.n < 0 {
			v.Kind, v.data = Number, r.keep(strconv.AppendUint(r.text, bits, 10))
		}
	case protoreflect.FloatKind:
		v.set(float(Float32, float64(math.Float32frombits(uint32(bits)))))
	case protoreflect.DoubleKind:
		v.Kind, v.n = Float64, int64(bits)
	case protoreflect.EnumKind:
		// A number that the schema does not name stays a number.
		v.n = int64(int32(bits))
		if symbol, ok := f.symbols[int32(bits)]; ok {
			v.Kind, v.data = String, symbol
		}
	default:
		v.n = int64(bits)
	}
	if f.convert != nil {
		converted := f.convert(r, *v) // may move the arena
		r.values[slot].set(converted)
	}
}
