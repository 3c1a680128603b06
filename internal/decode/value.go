package decode

import (
	"math"
	"time"
	"unicode/utf8"
)

// Kind is the type of a Value, whatever format it came in.
type Kind uint8

// The kinds, each with the method that reads it.
const (
	Null           Kind = iota
	Bool                // Bool
	Int                 // Int
	Float32             // Float; may be NaN or infinite
	Float64             // Float; may be NaN or infinite
	Number              // Data: a JSON number as written, with any count of digits and any exponent
	Decimal             // Data: a declared decimal, in the syntax of a JSON number
	String              // Data: valid UTF-8, unescaped; may hold NUL
	Bytes               // Data
	UUID                // Data: the text of a declared UUID
	Date                // Time: midnight in UTC; Int: days since 1970
	Time                // Int: nanoseconds since midnight, up to 24 hours
	Timestamp           // Time: an instant
	LocalTimestamp      // Time: a wall clock of no zone, to be read in UTC
	Interval            // Data: an ISO 8601 duration, such as P1M2DT-3.5S
	Bits                // Data: a bit string, as ones and zeros
	Object              // Reader.Members
	Array               // Reader.Members
	Invalid             // Err: a field that rejects its record only if it is used
)

var kindNames = [...]string{
	"null", "boolean", "integer", "float", "double", "number", "decimal", "string", "bytes", "uuid",
	"date", "time", "timestamp", "local timestamp", "interval", "bit string", "object", "array", "invalid value",
}

// String names the kind for a message.
func (k Kind) String() string { return kindNames[k] }

// Value is a decoded value. It points into its record and into the Reader that
// made it, so it lasts until that Reader's next Reset. The zero Value is null.
type Value struct {
	// Name is the value's name in its object, and nil elsewhere. It may repeat.
	Name []byte
	// data of an object or array is its JSON text, or nil where it has none.
	data []byte
	// n and m are a number; or seconds and nanoseconds; or, once an object or
	// array is expanded, its members' position and count in the Reader's arena.
	n    int64
	m    int32
	Kind Kind
	// lazy marks an object or array whose members are still only JSON text.
	lazy bool
	// flawed marks JSON text that holds invalid UTF-8 or a lone surrogate.
	flawed bool
	shape  Shape
}

const (
	secondsPerDay = 24 * 60 * 60
	reasonUnicode = "the text holds invalid UTF-8 or a lone surrogate"
)

// Text returns a String, or an Invalid value where text is not UTF-8.
func Text(text []byte) Value {
	var v Value
	v.setText(text)
	return v
}

func (v *Value) setText(text []byte) {
	if v.Kind, v.data = String, text; !utf8.Valid(text) {
		v.set(invalid(reasonUnicode))
	}
}

// Boolean returns a Bool.
func Boolean(truth bool) Value {
	if truth {
		return Value{Kind: Bool, n: 1}
	}
	return Value{Kind: Bool}
}

// Integer returns an Int.
func Integer(n int64) Value { return Value{Kind: Int, n: n} }

// UUIDOf returns a UUID, whose text it appends to buf.
func UUIDOf(buf []byte, id [16]byte) Value { return Value{Kind: UUID, data: appendUUID(buf, id[:])} }

// Instant returns a Timestamp.
func Instant(t time.Time) Value {
	return Value{Kind: Timestamp, n: t.Unix(), m: int32(t.Nanosecond())}
}

func float(kind Kind, f float64) Value { return Value{Kind: kind, n: int64(math.Float64bits(f))} }

// Unreadable returns an Invalid value.
func Unreadable(reason string) Value { return invalid(reason) }

func invalid(reason string) Value { return Value{Kind: Invalid, data: []byte(reason)} }

// IsJSONNull reports whether a Null is the JSON document null, which a field of type JSON tells from no value.
func (v *Value) IsJSONNull() bool { return v.Kind == Null && v.data != nil }

// Bool returns the value of a Bool.
func (v *Value) Bool() bool { return v.n != 0 }

// Int returns the value of an Int, a Date or a Time.
func (v *Value) Int() int64 { return v.n }

// Float returns the value of a Float32 or a Float64.
func (v *Value) Float() float64 { return math.Float64frombits(uint64(v.n)) }

// Data returns the bytes of a Number, Decimal, String, Bytes, UUID, Interval or Bits.
func (v *Value) Data() []byte { return v.data }

// Time returns a Date, a Timestamp or a LocalTimestamp, in UTC.
func (v *Value) Time() time.Time {
	if v.Kind == Date {
		return time.Unix(v.n*secondsPerDay, 0).UTC()
	}
	return time.Unix(v.n, int64(v.m)).UTC()
}

// Err returns a *RejectError that says why a value is Invalid, and otherwise nil.
func (v *Value) Err() error {
	if v.Kind != Invalid {
		return nil
	}
	return &RejectError{Reason: string(v.data)}
}

// set replaces the value and keeps its name.
func (v *Value) set(to Value) {
	to.Name = v.Name
	*v = to
}
