package decode

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/big"
	"slices"
	"strconv"
	"time"
)

// conversion turns the plain value on the wire into the logical one that its
// schema declares. It leaves a value of an unexpected kind, null included, as it is.
type conversion func(r *Reader, v Value) Value

const (
	// maxDecimalBytes keeps the conversion to digits, which is not linear, quick.
	maxDecimalBytes = 4096
	// maxPlainScale is the most zeros written before an exponent is used.
	maxPlainScale = 64
	// maxSeconds keeps a timestamp's microseconds within an int64.
	maxSeconds  = math.MaxInt64/1_000_000 - 1
	reasonRange = "the date or time is out of range"
)

// from applies convert to values of one kind.
func from(kind Kind, convert conversion) conversion {
	return func(r *Reader, v Value) Value {
		if v.Kind != kind {
			return v
		}
		return convert(r, v)
	}
}

// relabel gives a String another kind.
func relabel(kind Kind) conversion {
	return from(String, func(_ *Reader, v Value) Value { return Value{Kind: kind, data: v.data} })
}

var toDate = from(Int, func(_ *Reader, v Value) Value {
	if v.n != int64(int32(v.n)) {
		return invalid(reasonRange)
	}
	return Value{Kind: Date, n: v.n}
})

// split turns a count of units into seconds and nanoseconds of the same sign.
func split(count int64, unit time.Duration) (seconds, nanos int64) {
	perSecond := int64(time.Second / unit)
	return count / perSecond, count % perSecond * int64(unit)
}

func toTimestamp(kind Kind, unit time.Duration) conversion {
	return from(Int, func(_ *Reader, v Value) Value {
		seconds, nanos := split(v.n, unit)
		return timestamp(kind, seconds, nanos)
	})
}

func timestamp(kind Kind, seconds, nanos int64) Value {
	if seconds > maxSeconds || seconds < -maxSeconds || !isFraction(nanos) {
		return invalid(reasonRange)
	}
	if nanos < 0 {
		seconds, nanos = seconds-1, nanos+int64(time.Second)
	}
	return Value{Kind: kind, n: seconds, m: int32(nanos)}
}

func isFraction(nanos int64) bool { return nanos > -int64(time.Second) && nanos < int64(time.Second) }

// toTime gives an Interval for what is no time of day, as MySQL's TIME may be.
func toTime(unit time.Duration) conversion {
	return from(Int, func(r *Reader, v Value) Value {
		if v.n < 0 || v.n > int64(24*time.Hour/unit) {
			return r.duration(split(v.n, unit))
		}
		return Value{Kind: Time, n: v.n * int64(unit)}
	})
}

func toDuration(unit time.Duration) conversion {
	return from(Int, func(r *Reader, v Value) Value { return r.duration(split(v.n, unit)) })
}

func (r *Reader) duration(seconds, nanos int64) Value { return r.interval(0, 0, seconds, nanos) }

// interval also keeps its whole seconds in n.
func (r *Reader) interval(months, days, seconds, nanos int64) Value {
	if seconds > maxSeconds || seconds < -maxSeconds || !isFraction(nanos) || seconds < 0 && nanos > 0 || seconds > 0 && nanos < 0 {
		return invalid(reasonRange)
	}
	text := append(r.text, 'P')
	if months != 0 {
		text = append(strconv.AppendInt(text, months, 10), 'M')
	}
	if days != 0 {
		text = append(strconv.AppendInt(text, days, 10), 'D')
	}
	text = append(text, 'T')
	v, sign := Value{Kind: Interval, n: seconds}, ""
	if seconds < 0 || nanos < 0 {
		seconds, nanos, sign = -seconds, -nanos, "-"
	}
	// Postgres reads each part as a float, so hours go apart to keep the fraction exact.
	if hours := seconds / 3600; hours != 0 {
		text = append(strconv.AppendInt(append(text, sign...), hours, 10), 'H')
	}
	text = strconv.AppendInt(append(text, sign...), seconds%3600, 10)
	if nanos != 0 {
		point := len(text)
		text = bytes.TrimRight(strconv.AppendInt(text, int64(time.Second)+nanos, 10), "0")
		text[point] = '.'
	}
	v.data = r.keep(append(text, 'S'))
	return v
}

func toDecimal(scale int64) conversion {
	return from(Bytes, func(r *Reader, v Value) Value { return r.decimal(v.data, scale) })
}

// scaledDecimal converts an object of a scale and an unscaled value.
var scaledDecimal = from(Object, func(r *Reader, v Value) Value {
	scale, unscaled := r.member(&v, "scale"), r.member(&v, "value")
	if scale.Kind != Int || unscaled.Kind != Bytes {
		return v
	}
	return r.decimal(unscaled.data, scale.n)
})

// decimal reads a big-endian two's complement integer, and divides it by ten to the scale.
func (r *Reader) decimal(unscaled []byte, scale int64) Value {
	if len(unscaled) > maxDecimalBytes || scale != int64(int32(scale)) {
		return invalid("the decimal is beyond the limit of " + strconv.Itoa(maxDecimalBytes) + " bytes and a 32-bit scale")
	}
	text := appendTwosComplement(r.text, unscaled)
	start := len(r.text)
	if text[start] == '-' {
		start++
	}
	switch {
	case scale < 0 || scale > maxPlainScale:
		text = strconv.AppendInt(append(text, 'e'), -scale, 10)
	case scale > 0:
		for len(text)-start <= int(scale) {
			text = slices.Insert(text, start, '0')
		}
		text = slices.Insert(text, len(text)-int(scale), '.')
	}
	return Value{Kind: Decimal, data: r.keep(text)}
}

func appendTwosComplement(dst, b []byte) []byte {
	var n int64
	if len(b) > 0 && b[0] > math.MaxInt8 {
		n = -1
	}
	negative := n < 0
	for _, next := range b {
		if n != n<<8>>8 {
			wide := new(big.Int).SetBytes(b)
			if negative {
				wide.Sub(wide, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
			}
			return wide.Append(dst, 10)
		}
		n = n<<8 | int64(next)
	}
	return strconv.AppendInt(dst, n, 10)
}

func appendUUID(dst, b []byte) []byte {
	for i, group := range [...][]byte{b[:4], b[4:6], b[6:8], b[8:10], b[10:16]} {
		if i > 0 {
			dst = append(dst, '-')
		}
		dst = hex.AppendEncode(dst, group)
	}
	return dst
}

// avroLogicalTypes holds those with no parameters. The schema's parser has
// checked that each is on a type of the right kind and size.
var avroLogicalTypes = map[string]conversion{
	"date":                   toDate,
	"time-millis":            toTime(time.Millisecond),
	"time-micros":            toTime(time.Microsecond),
	"timestamp-millis":       toTimestamp(Timestamp, time.Millisecond),
	"timestamp-micros":       toTimestamp(Timestamp, time.Microsecond),
	"timestamp-nanos":        toTimestamp(Timestamp, time.Nanosecond),
	"local-timestamp-millis": toTimestamp(LocalTimestamp, time.Millisecond),
	"local-timestamp-micros": toTimestamp(LocalTimestamp, time.Microsecond),
	"local-timestamp-nanos":  toTimestamp(LocalTimestamp, time.Nanosecond),
	"uuid": func(r *Reader, v Value) Value {
		switch v.Kind {
		case Bytes:
			return Value{Kind: UUID, data: r.keep(appendUUID(r.text, v.data))}
		case String:
			v.Kind = UUID
		default:
		}
		return v
	},
	"duration": func(r *Reader, v Value) Value {
		part := binary.LittleEndian.Uint32
		seconds, nanos := split(int64(part(v.data[8:])), time.Millisecond)
		return r.interval(int64(part(v.data)), int64(part(v.data[4:])), seconds, nanos)
	},
	"big-decimal": func(r *Reader, v Value) Value {
		in := avroInput{rest: v.data}
		unscaled, scale := in.take(in.long()), in.long()
		if in.bad || len(in.rest) > 0 {
			return invalid("not a valid Avro big-decimal")
		}
		return r.decimal(unscaled, scale)
	},
}
