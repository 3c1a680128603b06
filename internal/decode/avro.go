package decode

import (
	"encoding/binary"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// avroInput is the unread part of a record. Once bad, it gives only zeros.
type avroInput struct {
	rest []byte
	bad  bool
}

func (in *avroInput) fail() { in.rest, in.bad = nil, true }

// long reads a zigzag varint, which Avro and Protobuf spell alike.
func (in *avroInput) long() int64 {
	n, size := protowire.ConsumeVarint(in.rest)
	if size < 0 {
		in.fail()
		return 0
	}
	in.rest = in.rest[size:]
	return protowire.DecodeZigZag(n)
}

// index reads a position among count choices.
func (in *avroInput) index(count int) (int64, bool) {
	i := in.long()
	if i < 0 || i >= int64(count) {
		in.fail()
	}
	return i, !in.bad
}

func (in *avroInput) take(n int64) []byte {
	if n < 0 || n > int64(len(in.rest)) {
		in.fail()
		return nil
	}
	taken := in.rest[:n:n]
	in.rest = in.rest[n:]
	return taken
}

func (r *Reader) readAvro(t *avroType, data []byte) (Value, error) {
	in := avroInput{rest: data}
	var v Value
	if err := r.avroValue(&v, t, &in, 0); err != nil {
		return v, err
	}
	if len(in.rest) > 0 {
		return v, malformed("not valid Avro for its schema: %d bytes are left over", len(in.rest))
	}
	return v, nil
}

// readFramedAvro reads what follows a schema id. There, Confluent's serializers write a value of type bytes with no length.
func (r *Reader) readFramedAvro(t *avroType, data []byte) (Value, error) {
	if t.wire != avroBytes {
		return r.readAvro(t, data)
	}
	v := Value{Kind: Bytes, data: data}
	if t.convert != nil {
		v = t.convert(r, v)
	}
	return v, nil
}

// avroValue fills a blank v, which must not be in the arena, as that may move.
func (r *Reader) avroValue(v *Value, t *avroType, in *avroInput, depth int) error {
	if t.wire == avroUnion {
		if i, ok := in.index(len(t.branches)); ok {
			t = t.branches[i]
		}
	}
	var err error
	switch t.wire {
	case avroNull, avroUnion:
	case avroBoolean:
		if b := in.take(1); b != nil && b[0] <= 1 {
			v.Kind, v.n = Bool, int64(b[0])
		} else {
			in.fail()
		}
	case avroInt, avroLong:
		if v.Kind, v.n = Int, in.long(); t.wire == avroInt && v.n != int64(int32(v.n)) {
			in.fail()
		}
	case avroFloat:
		if b := in.take(4); b != nil {
			*v = float(Float32, float64(math.Float32frombits(binary.LittleEndian.Uint32(b))))
		}
	case avroDouble:
		if b := in.take(8); b != nil {
			*v = float(Float64, math.Float64frombits(binary.LittleEndian.Uint64(b)))
		}
	case avroString:
		v.setText(in.take(in.long()))
	case avroBytes:
		v.Kind, v.data = Bytes, in.take(in.long())
	case avroFixed:
		v.Kind, v.data = Bytes, in.take(t.size)
	case avroEnum:
		if i, ok := in.index(len(t.names)); ok {
			v.Kind, v.data = String, t.names[i]
		}
	case avroRecord:
		*v, err = r.avroRecord(t, in, depth+1)
	case avroArray, avroMap:
		*v, err = r.avroBlocks(t, in, depth+1)
	}
	switch {
	case err != nil:
		return err
	case in.bad:
		return malformed("not valid Avro for its schema: it ends too soon, or holds an impossible length or choice")
	case t.convert != nil:
		*v = t.convert(r, *v)
	}
	return nil
}

func (r *Reader) avroRecord(t *avroType, in *avroInput, depth int) (Value, error) {
	if depth > MaxDepth {
		return Value{}, errTooDeep()
	}
	first, err := r.reserve(len(t.fields))
	if err != nil {
		return Value{}, err
	}
	for i, field := range t.fields {
		var v Value
		if err := r.avroValue(&v, field, in, depth); err != nil {
			return Value{}, err
		}
		v.Name = t.names[i]
		r.values[first+i] = v
	}
	return container(Object, first, len(t.fields)), nil
}

// avroBlocks reads an array or a map, which come as counted blocks of items.
func (r *Reader) avroBlocks(t *avroType, in *avroInput, depth int) (Value, error) {
	if depth > MaxDepth {
		return Value{}, errTooDeep()
	}
	var first, count, room int
	for block := in.long(); block != 0; block = in.long() {
		if block < 0 {
			block = -block
			in.long() // the block's size in bytes
		}
		if block < 0 || block > MaxValues {
			return Value{}, errTooMany()
		}
		if need := count + int(block); need > room {
			// Items must be side by side. Doubling keeps many small blocks linear.
			room = max(need, 2*room)
			moved, err := r.reserve(room)
			if err != nil {
				return Value{}, err
			}
			copy(r.values[moved:], r.values[first:first+count])
			first = moved
		}
		for range block {
			var name []byte
			if t.wire == avroMap {
				name = in.take(in.long())
			}
			var v Value
			if err := r.avroValue(&v, t.item, in, depth); err != nil {
				return Value{}, err
			}
			v.Name = name
			r.values[first+count] = v
			count++
		}
	}
	if t.wire == avroMap {
		return container(Object, first, count), nil
	}
	return container(Array, first, count), nil
}
