package decode

import (
	"math"
	"strconv"
	"time"
)

// Debezium's stand-ins for Postgres's infinite timestamps.
const (
	debeziumInfinity      = 9223372036825200000
	debeziumMinusInfinity = -9223372036832400000
)

// connectTypes holds the named types of Kafka Connect and Debezium that have no
// parameters. Debezium's others are ISO 8601 strings or plain numbers already.
var connectTypes = map[string]conversion{
	"org.apache.kafka.connect.data.Date":      toDate,
	"org.apache.kafka.connect.data.Time":      toTime(time.Millisecond),
	"org.apache.kafka.connect.data.Timestamp": orInfinity(toTimestamp(Timestamp, time.Millisecond)),
	"io.debezium.time.Date":                   toDate,
	"io.debezium.time.Time":                   toTime(time.Millisecond),
	"io.debezium.time.MicroTime":              toTime(time.Microsecond),
	"io.debezium.time.NanoTime":               toTime(time.Nanosecond),
	"io.debezium.time.Timestamp":              orInfinity(toTimestamp(LocalTimestamp, time.Millisecond)),
	"io.debezium.time.MicroTimestamp":         orInfinity(toTimestamp(LocalTimestamp, time.Microsecond)),
	"io.debezium.time.NanoTimestamp":          orInfinity(toTimestamp(LocalTimestamp, time.Nanosecond)),
	"io.debezium.time.MicroDuration":          toDuration(time.Microsecond),
	"io.debezium.time.NanoDuration":           toDuration(time.Nanosecond),
	"io.debezium.time.Interval":               relabel(Interval),
	"io.debezium.data.Uuid":                   relabel(UUID),
	"io.debezium.data.VariableScaleDecimal":   scaledDecimal,
	"io.debezium.data.Json":                   from(String, embeddedJSON),
}

// connectConversion returns nil for a name that needs no conversion.
func connectConversion(name string, parameter func(key string) string) conversion {
	switch name {
	case "org.apache.kafka.connect.data.Decimal":
		scale, err := strconv.ParseInt(parameter("scale"), 10, 32)
		if err != nil {
			return from(Bytes, func(*Reader, Value) Value { return invalid("the decimal's schema gives no scale") })
		}
		return toDecimal(scale)
	case "io.debezium.data.Bits":
		length, _ := strconv.Atoi(parameter("length"))
		return toBits(length)
	default:
		return connectTypes[name]
	}
}

func orInfinity(convert conversion) conversion {
	infinity, minusInfinity := Text([]byte("infinity")), Text([]byte("-infinity"))
	return from(Int, func(r *Reader, v Value) Value {
		switch v.n {
		case debeziumInfinity:
			return infinity
		case debeziumMinusInfinity:
			return minusInfinity
		default:
			return convert(r, v)
		}
	})
}

func embeddedJSON(r *Reader, v Value) Value {
	document, err := r.ParseJSON(v.data)
	if err != nil {
		return invalid(err.Error())
	}
	return document
}

// toBits writes little-endian bytes as ones and zeros. A string of no declared
// length has lost its leading zeros at the source.
func toBits(length int) conversion {
	return from(Bytes, func(r *Reader, v Value) Value {
		bit := func(i int) byte {
			if i/8 >= len(v.data) {
				return 0
			}
			return v.data[i/8] >> (i % 8) & 1
		}
		width := 8 * len(v.data)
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
		return Value{Kind: String, data: r.keep(text)}
	})
}
