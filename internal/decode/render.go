package decode

import (
	"encoding/base64"
	"math"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// AppendText appends a value as plain text: strings as they are, bytes in
// base64, dates and times in ISO 8601, objects and arrays as JSON.
// Its only error is a *RejectError.
func (r *Reader) AppendText(dst []byte, v *Value) ([]byte, error) {
	switch v.Kind {
	case Null:
		return append(dst, "null"...), nil
	case Bool:
		return strconv.AppendBool(dst, v.Bool()), nil
	case Int:
		return strconv.AppendInt(dst, v.n, 10), nil
	case Float32:
		return appendFloat(dst, v.Float(), 32), nil
	case Float64:
		return appendFloat(dst, v.Float(), 64), nil
	case Bytes:
		return base64.StdEncoding.AppendEncode(dst, v.data), nil
	case Date:
		return v.Time().AppendFormat(dst, time.DateOnly), nil
	case Time:
		if v.n == int64(24*time.Hour) {
			return append(dst, "24:00:00"...), nil
		}
		return time.Unix(0, v.n).UTC().AppendFormat(dst, "15:04:05.999999999"), nil
	case Timestamp:
		return v.Time().AppendFormat(dst, time.RFC3339Nano), nil
	case LocalTimestamp:
		return v.Time().AppendFormat(dst, "2006-01-02T15:04:05.999999999"), nil
	case Object, Array:
		return r.appendContainer(dst, v)
	case Invalid:
		return dst, v.Err()
	default:
		return append(dst, v.data...), nil
	}
}

// AppendJSON appends a value as JSON. An object or array that came as JSON is
// copied as it is. What JSON has no type for becomes a string of its AppendText
// form. The result is valid Unicode, and may hold \u0000.
// Its only error is a *RejectError.
func (r *Reader) AppendJSON(dst []byte, v *Value) ([]byte, error) {
	switch v.Kind {
	case String, UUID:
		return appendQuoted(dst, v.data)
	case Float32, Float64:
		if f := v.Float(); !math.IsNaN(f) && !math.IsInf(f, 0) {
			return r.AppendText(dst, v)
		}
	case Null, Bool, Int, Number, Decimal, Object, Array, Invalid:
		return r.AppendText(dst, v)
	default:
	}
	dst, err := r.AppendText(append(dst, '"'), v)
	return append(dst, '"'), err
}

func (r *Reader) appendContainer(dst []byte, v *Value) ([]byte, error) {
	if v.data != nil {
		if v.flawed {
			return dst, reject(reasonUnicode)
		}
		return append(dst, v.data...), nil
	}
	brackets := "[]"
	if v.Kind == Object {
		brackets = "{}"
	}
	dst = append(dst, brackets[0])
	var err error
	members := r.expanded(v)
	for i := range members {
		if i > 0 {
			dst = append(dst, ',')
		}
		if v.Kind == Object {
			if dst, err = appendQuoted(dst, members[i].Name); err != nil {
				return dst, err
			}
			dst = append(dst, ':')
		}
		if dst, err = r.AppendJSON(dst, &members[i]); err != nil {
			return dst, err
		}
	}
	return append(dst, brackets[1]), nil
}

func appendQuoted(dst, text []byte) ([]byte, error) {
	dst, err := jsontext.AppendQuote(dst, text)
	if err != nil {
		return dst, reject(reasonUnicode)
	}
	return dst, nil
}

// appendFloat writes the shortest text that reads back as f.
func appendFloat(dst []byte, f float64, bits int) []byte {
	switch size := math.Abs(f); {
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	case size != 0 && (size < 1e-6 || size >= 1e21):
		return strconv.AppendFloat(dst, f, 'e', -1, bits)
	default:
		return strconv.AppendFloat(dst, f, 'f', -1, bits)
	}
}
