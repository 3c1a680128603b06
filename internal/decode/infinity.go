package decode

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"oncesink/config"
)

// Debezium sends Postgres's infinities as far-off times. Which ones depends on
// its version and its time.precision.mode.
const (
	// These are the JDBC driver's. Some versions count them in the field's unit, and some always in microseconds.
	jdbcInfinity      = 9223372036825200000
	jdbcMinusInfinity = -9223372036832400000
	// These are days since 1970. Some versions let the positive one wrap around.
	infiniteDay        = 2146033979
	wrappedInfiniteDay = -2147472692
	minusInfiniteDay   = -2147472691

	day = 24 * time.Hour
)

var infinity, minusInfinity = Text([]byte("infinity")), Text([]byte("-infinity"))

// isoInfinities are the starts of the same times in ISO 8601.
var isoInfinities = []struct {
	start string
	text  *Value
}{
	{"+292278994-", &infinity}, {"+294247-01-10T04:00:25.2Z", &infinity}, {"+5877611-", &infinity}, {"-5877611-06-21", &infinity},
	{"-292275055-", &minusInfinity}, {"-290308-", &minusInfinity}, {"-5877611-06-22", &minusInfinity},
}

// infinityOf returns the text of the infinity that a count of the unit stands for, or nil.
func infinityOf(count int64, unit time.Duration) *Value {
	switch {
	case count == jdbcInfinity, count == math.MaxInt64,
		unit == time.Millisecond && count == jdbcInfinity/1000,
		unit == day && (count == infiniteDay || count == wrappedInfiniteDay):
		return &infinity
	case count == jdbcMinusInfinity, count == math.MinInt64,
		unit == time.Millisecond && count == jdbcMinusInfinity/1000,
		unit == day && count == minusInfiniteDay:
		return &minusInfinity
	}
	return nil
}

func isoInfinityOf(text []byte) *Value {
	if len(text) == 0 || text[0] != '+' && text[0] != '-' {
		return nil
	}
	for _, known := range isoInfinities {
		if bytes.HasPrefix(text, []byte(known.start)) {
			return known.text
		}
	}
	return nil
}

// orInfinity guards the conversion of a count of the unit.
func orInfinity(unit time.Duration, convert conversion) conversion {
	return from(Int, func(r *Reader, v Value) Value {
		if text := infinityOf(v.n, unit); text != nil {
			return *text
		}
		return convert(r, v)
	})
}

// OrInfinity returns the text of an infinity where a value of a Schemaless change
// stands for one, and otherwise the value. Nothing may write through the result.
func OrInfinity(v *Value, epoch config.Epoch) *Value {
	// Counts of the years that records really have are shorter, and are spared the parse.
	unit, digits := time.Duration(0), len("9223372036825200000")
	switch epoch {
	case config.EpochDays:
		unit, digits = day, len("2146033979")
	case config.EpochMillis:
		unit, digits = time.Millisecond, len("9223372036825200")
	default:
	}
	var text *Value
	if v.Kind == String {
		text = isoInfinityOf(v.data)
	} else if v.Kind == Number && len(v.data) >= digits {
		if count, err := strconv.ParseInt(string(v.data), 10, 64); err == nil {
			text = infinityOf(count, unit)
		}
	}
	if text == nil {
		return v
	}
	return text
}
