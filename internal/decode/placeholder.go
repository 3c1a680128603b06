package decode

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"math"
	"math/big"
	"strconv"
)

// Postgres leaves a large value that did not change out of its log, and Debezium
// sends a placeholder instead, in whatever form the field's type allows.
const (
	placeholder       = "__debezium_unavailable_value"
	placeholderHstore = `{"` + placeholder + `":"` + placeholder + `"}`
	// placeholderUUID is Java's UUID.nameUUIDFromBytes of the placeholder.
	placeholderUUID = "b68a35a7-17ad-35b3-af2a-ae46edb4545a"
	// maxPlaceholderJSON is more than the JSON of any form takes.
	maxPlaceholderJSON = 2048
)

var (
	placeholderBase64 = base64.StdEncoding.EncodeToString([]byte(placeholder))
	placeholderHex    = hex.EncodeToString([]byte(placeholder))
	// placeholderLengths has a bit for the length of each form that is text or bytes.
	placeholderLengths = uint64(1)<<len(placeholder) | 1<<len(placeholderBase64) | 1<<len(placeholderHex) | 1<<len(placeholderHstore)

	unavailable = Value{Kind: Invalid, n: 1, data: []byte("Debezium sent its placeholder for a large value that did not change: " +
		"set REPLICA IDENTITY FULL on the source table, and take a snapshot of the row")}
)

// Unavailable reports whether an Invalid value is Debezium's placeholder.
func (v *Value) Unavailable() bool { return v.Kind == Invalid && v.n == unavailable.n }

// MayBePlaceholder rules out nearly every value by its kind and length, which spares the call of Available.
func (v *Value) MayBePlaceholder() bool {
	if v.Kind == String || v.Kind == Bytes {
		return placeholderLengths>>uint(len(v.data))&1 != 0
	}
	return v.Kind == Object || v.Kind == Array
}

// Available returns a field that is to fill a column or, if that is the placeholder, an Invalid value of its name.
// Any record may hold one, since a flattened event need not have an envelope or a mark.
func (r *Reader) Available(field *Value) *Value {
	if !r.isPlaceholder(field) {
		return field
	}
	rejected := unavailable
	rejected.Name = field.Name
	return &rejected
}

// markUnavailable makes the placeholders of a row that is known to be a change Invalid, so that a
// column that takes the whole row meets them too. Each rejects the record only if a column takes it.
func (r *Reader) markUnavailable(row *Value) error {
	if row.Kind != Object {
		return nil
	}
	fields, err := r.Members(row)
	for i := range fields {
		if r.isPlaceholder(&fields[i]) {
			r.values[int(row.n)+i].set(unavailable)
			row.data = nil // The JSON text no longer says what the members do.
		}
	}
	return err
}

func (r *Reader) isPlaceholder(v *Value) bool {
	switch v.Kind {
	case String:
		text := v.data
		return string(text) == placeholder || string(text) == placeholderBase64 ||
			string(text) == placeholderHex || string(text) == placeholderHstore
	case Bytes:
		return string(v.data) == placeholder
	case Object, Array:
		return mayHoldPlaceholder(v) && r.holdsPlaceholder(v)
	default:
		return v.Unavailable()
	}
}

// mayHoldPlaceholder spares expanding JSON that starts with another name, or has
// neither one item nor one for each of the placeholder's bytes.
func mayHoldPlaceholder(v *Value) bool {
	if !v.lazy {
		return true
	}
	if len(v.data) < len(placeholder) || len(v.data) > maxPlaceholderJSON {
		return false
	}
	if v.Kind == Object {
		_, name, _ := bytes.Cut(v.data, []byte(`"`))
		return bytes.HasPrefix(name, []byte(placeholder))
	}
	parts := bytes.Count(v.data, []byte(",")) + 1
	return parts == 1 || parts%len(placeholder) == 0
}

func (r *Reader) holdsPlaceholder(v *Value) bool {
	members, _ := r.Members(v) // a column that needs the members meets the error again
	switch {
	case v.Kind == Object:
		return len(members) == 1 && string(members[0].Name) == placeholder
	case len(members) == 1:
		item := &members[0]
		isText := item.Kind == String || item.Kind == UUID
		return isText && string(item.data) == placeholderUUID || item.Kind != Array && r.isPlaceholder(item)
	case len(members) != len(placeholder):
		return false
	}
	// An array of numbers has an item for each byte, in the unit or at the scale of its type.
	unit := r.magnitude(&members[0]) / float64(placeholder[0])
	for i := range members {
		if ratio := r.magnitude(&members[i]) / unit; unit <= 0 || !(math.Abs(ratio-float64(placeholder[i])) < 1e-9) {
			return false
		}
	}
	return true
}

// magnitude returns the number behind a value, or 0.
func (r *Reader) magnitude(v *Value) float64 {
	var f float64
	switch v.Kind {
	case Int, Date, Time:
		f = float64(v.n)
	case Float32, Float64:
		f = v.Float()
	case Timestamp, LocalTimestamp:
		f = float64(v.n)*1e9 + float64(v.m)
	case Number, Decimal:
		f, _ = strconv.ParseFloat(string(v.data), 64)
	case String:
		if unscaled := parseBase64(r, *v); unscaled.Kind == Bytes && len(unscaled.data) <= maxPlaceholderJSON {
			f, _ = new(big.Int).SetBytes(unscaled.data).Float64()
		}
	case Object:
		if unscaled, _ := r.Field(v, "value"); unscaled != nil && unscaled.Kind == String {
			f = r.magnitude(unscaled)
		}
	default:
	}
	return f
}

// unlessPlaceholder keeps a conversion from turning the placeholder into a value, or into another error.
func unlessPlaceholder(convert conversion) conversion {
	return func(r *Reader, v Value) Value {
		if (v.Kind == String || v.Kind == Bytes) && string(v.data) == placeholder {
			return unavailable
		}
		return convert(r, v)
	}
}
