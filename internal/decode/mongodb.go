package decode

import (
	"bytes"
	"math"
	"strconv"
	"time"
)

// MongoDB's extended JSON wraps what JSON has no type for in an object, such as
// {"$oid": "..."}. The wrapper stays until a column asks for the value inside,
// so that a jsonb column keeps the type, and a path can lead into it.

const uuidBytes = 16

// Unwrapped returns the value that a wrapper holds, in the legacy, relaxed or canonical
// mode. A $timestamp gives its 64-bit number. For any other value, ok is false.
func (r *Reader) Unwrapped(v *Value) (_ Value, ok bool) {
	members := r.wrapper(v)
	if data := lastNamed(members, "$binary"); data != nil && hasExactly(members, "$binary", "$type") {
		return r.binary(data, lastNamed(members, "$type"))
	}
	if len(members) != 1 {
		return Value{}, false
	}
	inner := &members[0]
	switch string(inner.Name) {
	case "$oid", "$symbol":
		return Value{Kind: String, data: inner.data}, inner.Kind == String
	case "$uuid":
		return Value{Kind: UUID, data: inner.data}, inner.Kind == String
	case "$numberInt", "$numberLong":
		n, err := strconv.ParseInt(string(inner.data), 10, 64)
		return Integer(n), err == nil
	case "$numberDouble":
		f, err := strconv.ParseFloat(string(inner.data), 64)
		return float(Float64, f), err == nil
	case "$numberDecimal":
		return r.decimal128(inner)
	case "$date":
		return r.bsonDate(inner)
	case "$binary":
		if parts, _ := r.Members(inner); hasExactly(parts, "base64", "subType") {
			return r.binary(lastNamed(parts, "base64"), lastNamed(parts, "subType"))
		}
	case "$timestamp":
		if seconds, ordinal, ok := r.bsonTimestamp(inner); ok {
			return Value{Kind: Decimal, data: r.keep(strconv.AppendUint(r.text, uint64(seconds)<<32|uint64(ordinal), 10))}, true
		}
	}
	return Value{}, false
}

// UnwrappedTime is Unwrapped for a column of dates or times, to which a $timestamp gives its second.
func (r *Reader) UnwrappedTime(v *Value) (_ Value, ok bool) {
	if members := r.wrapper(v); hasExactly(members, "$timestamp") {
		seconds, _, ok := r.bsonTimestamp(&members[0])
		return timestamp(Timestamp, seconds, 0), ok
	}
	return r.Unwrapped(v)
}

// wrapper returns the members of an object that may be one. It expands no other JSON.
func (r *Reader) wrapper(v *Value) []Value {
	if v.Kind != Object || v.lazy && !startsAsWrapper(v.data) {
		return nil
	}
	members, _ := r.Members(v) // a column that needs the members meets the error again
	return members
}

func startsAsWrapper(text []byte) bool {
	return len(text) > 0 && text[0] == '{' && bytes.HasPrefix(trimSpace(text[1:]), []byte(`"$`))
}

func (r *Reader) decimal128(text *Value) (Value, bool) {
	if text.Kind != String {
		return Value{}, false
	}
	switch string(text.data) {
	case "NaN", "Infinity", "-Infinity":
		return Value{Kind: String, data: text.data}, true
	}
	number, err := r.ParseJSON(text.data)
	return Value{Kind: Decimal, data: number.data}, err == nil && number.Kind == Number
}

func (r *Reader) bsonDate(v *Value) (Value, bool) {
	if v.Kind == String {
		var t time.Time
		if t.UnmarshalText(v.data) != nil { // The shell's offsets have no colon.
			return Value{Kind: String, data: v.data}, true
		}
		return Instant(t), true
	}
	millis := parseInteger(r, *v)
	if members := r.wrapper(v); hasExactly(members, "$numberLong") {
		millis, _ = r.Unwrapped(v)
	}
	seconds, nanos := split(millis.n, time.Millisecond)
	return timestamp(Timestamp, seconds, nanos), millis.Kind == Int
}

func (r *Reader) binary(encoded, subtype *Value) (Value, bool) {
	data, ok := r.Base64(encoded)
	if ok && len(data.data) == uuidBytes && string(bytes.TrimPrefix(subtype.data, []byte("0"))) == "4" {
		return Value{Kind: UUID, data: r.keep(appendUUID(r.text, data.data))}, true
	}
	return data, ok
}

func (r *Reader) bsonTimestamp(v *Value) (seconds, ordinal int64, ok bool) {
	members, _ := r.Members(v)
	p := timeParts{reader: r, members: members}
	seconds, ordinal = p.within("t", 0, math.MaxUint32), p.within("i", 0, math.MaxUint32)
	return seconds, ordinal, !p.bad
}

// readDocumentID parses the one field of a key from Debezium's MongoDB connector, which is the document's _id as JSON text.
func (r *Reader) readDocumentID(key *Value) {
	if key.Kind != Object || key.lazy || key.m != 1 {
		return
	}
	id := r.expanded(key)[0]
	if id.Kind != String || string(id.Name) != "id" || !startsAsWrapper(id.data) && !r.isFromMongoDB() {
		return
	}
	if parsed, err := r.ParseJSON(id.data); err == nil {
		r.values[key.n].set(parsed)
		key.data, r.hasSchema = nil, true
	}
}

// isFromMongoDB reads the connector's name from the event or, as a tombstone has none, from the headers.
func (r *Reader) isFromMongoDB() bool {
	const name = "mongodb"
	if source := r.change.Source; r.parsed.done && source != nil {
		if source.lazy && !bytes.Contains(source.data, []byte(name)) {
			return false
		}
		connector, _ := r.Field(source, "connector")
		return connector != nil && string(connector.data) == name
	}
	for _, header := range r.record.Headers {
		if header.Key == "__debezium.context.connectorName" {
			return string(header.Value) == name
		}
	}
	return false
}
