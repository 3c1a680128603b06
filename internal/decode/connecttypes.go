package decode

import (
	"bytes"
	"math"
	"strconv"
	"time"
)

// connectTypes holds the named types of Kafka Connect and Debezium that have no
// parameters. Debezium's others are plain text and numbers, or objects that ShapeOf knows by their fields.
var connectTypes = map[string]conversion{
	"org.apache.kafka.connect.data.Date":        orInfinity(day, toDate),
	"org.apache.kafka.connect.data.Time":        toTime(time.Millisecond),
	"org.apache.kafka.connect.data.Timestamp":   orInfinity(time.Millisecond, toTimestamp(Timestamp, time.Millisecond)),
	"io.debezium.time.Date":                     orInfinity(day, toDate),
	"io.debezium.time.Time":                     toTime(time.Millisecond),
	"io.debezium.time.MicroTime":                toTime(time.Microsecond),
	"io.debezium.time.NanoTime":                 toTime(time.Nanosecond),
	"io.debezium.time.Timestamp":                orInfinity(time.Millisecond, toTimestamp(LocalTimestamp, time.Millisecond)),
	"io.debezium.time.MicroTimestamp":           orInfinity(time.Microsecond, toTimestamp(LocalTimestamp, time.Microsecond)),
	"io.debezium.time.NanoTimestamp":            orInfinity(time.Nanosecond, toTimestamp(LocalTimestamp, time.Nanosecond)),
	"io.debezium.time.IsoDate":                  from(String, withoutZone),
	"io.debezium.time.IsoTime":                  from(String, isoTime),
	"io.debezium.time.IsoTimestamp":             from(String, isoTimestamp),
	"io.debezium.time.MicroDuration":            toDuration(time.Microsecond),
	"io.debezium.time.NanoDuration":             toDuration(time.Nanosecond),
	"io.debezium.time.Interval":                 relabel(Interval),
	"io.debezium.time.ZonedTime":                shaped(String, ZonedTime),
	"io.debezium.time.StructuredDate":           structured,
	"io.debezium.time.StructuredTime":           structured,
	"io.debezium.time.StructuredTimestamp":      structured,
	"io.debezium.time.StructuredZonedTime":      structured,
	"io.debezium.time.StructuredZonedTimestamp": structured,
	"io.debezium.time.StructuredDuration":       structured,
	"io.debezium.data.Uuid":                     relabel(UUID),
	"io.debezium.data.VariableScaleDecimal":     scaledDecimal,
	"io.debezium.data.Json":                     unlessPlaceholder(from(String, embeddedJSON)),
	"io.debezium.data.EnumSet":                  shaped(String, EnumSet),
	"io.debezium.data.geometry.Geography":       shaped(Object, Geography),
	"io.debezium.data.geometry.Line":            shaped(Object, Line),
	"io.debezium.data.DoubleVector":             shaped(Array, Vector),
	"io.debezium.data.FloatVector":              shaped(Array, HalfVector),
	"io.debezium.data.SparseDoubleVector":       shaped(Object, SparseVector),
}

// connectConversion returns nil for a name that needs no conversion.
func connectConversion(name string, parameter func(key string) string) conversion {
	switch name {
	case "org.apache.kafka.connect.data.Decimal":
		scale, err := strconv.ParseInt(parameter("scale"), 10, 32)
		if err != nil {
			return from(Bytes, func(*Reader, Value) Value { return invalid("the decimal's schema gives no scale") })
		}
		return unlessPlaceholder(toDecimal(scale))
	case "io.debezium.data.Bits":
		length, _ := strconv.Atoi(parameter("length"))
		return unlessPlaceholder(from(Bytes, func(r *Reader, v Value) Value { return r.Bits(v.data, length) }))
	default:
		return connectTypes[name]
	}
}

// withoutZone drops the Z that Debezium's Iso types put after values that have no zone.
func withoutZone(_ *Reader, v Value) Value {
	if text := isoInfinityOf(v.data); text != nil {
		return *text
	}
	return Value{Kind: String, data: bytes.TrimSuffix(v.data, []byte("Z"))}
}

func isoTime(r *Reader, v Value) Value {
	v = withoutZone(r, v)
	v.shape = LocalTime
	return v
}

func isoTimestamp(r *Reader, v Value) Value {
	var t time.Time
	if !bytes.HasSuffix(v.data, []byte("Z")) || t.UnmarshalText(v.data) != nil {
		return withoutZone(r, v)
	}
	return timestamp(LocalTimestamp, t.Unix(), int64(t.Nanosecond()))
}

func embeddedJSON(r *Reader, v Value) Value {
	document, err := r.ParseJSON(v.data)
	if err != nil {
		return invalid(err.Error())
	}
	if document.Kind == Null {
		document.data = v.data
	}
	return document
}

// Bits reads Debezium's little-endian bytes as a bit string. One of no declared
// length has lost its leading zeros at the source.
func (r *Reader) Bits(data []byte, length int) Value {
	bit := func(i int) byte {
		if i/8 >= len(data) {
			return 0
		}
		return data[i/8] >> (i % 8) & 1
	}
	width := 8 * len(data)
	for width > 1 && bit(width-1) == 0 {
		width--
	}
	if length < math.MaxInt32 {
		width = max(width, length)
	}
	if err := r.spend(width / valueBytes); err != nil {
		return invalid(err.Error())
	}
	text := r.text
	for i := width - 1; i >= 0; i-- {
		text = append(text, '0'+bit(i))
	}
	return Value{Kind: Bits, data: r.keep(text)}
}
