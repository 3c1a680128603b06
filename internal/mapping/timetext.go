package mapping

import (
	"bytes"
	"encoding/binary"
	"math"
	"time"
)

// These write the binary formats of dates and times in ISO 8601, which Postgres
// reads in the same way under every DateStyle.

func dateText(dst, value []byte) []byte {
	day := int32(binary.BigEndian.Uint32(value))
	if day == math.MaxInt32 || day == math.MinInt32 {
		return appendInfinity(dst, day < 0)
	}
	dst, era := appendDay(dst, int64(day))
	return append(dst, era...)
}

func timestampText(dst, value []byte, offset string) []byte {
	micros := int64(binary.BigEndian.Uint64(value))
	if micros == math.MaxInt64 || micros == math.MinInt64 {
		return appendInfinity(dst, micros < 0)
	}
	day, clock := floorDivMod(micros, microsPerDay)
	dst, era := appendDay(dst, day)
	dst = appendClock(append(dst, ' '), clock)
	return append(append(dst, offset...), era...)
}

func timeText(dst, value []byte) []byte {
	dst = appendClock(dst, int64(binary.BigEndian.Uint64(value)))
	if len(value) == 8 {
		return dst
	}
	west, sign := int64(int32(binary.BigEndian.Uint32(value[8:]))), byte('-')
	if west <= 0 {
		west, sign = -west, '+'
	}
	return appendClock(append(dst, sign), west*microsPerSecond)
}

func appendInfinity(dst []byte, negative bool) []byte {
	if negative {
		dst = append(dst, '-')
	}
	return append(dst, "infinity"...)
}

// appendDay writes a day counted from 2000-01-01, and returns the era that must end the value.
func appendDay(dst []byte, day int64) (_ []byte, era string) {
	year, month, dayOfMonth := time.Unix((day+postgresEpochDays)*secondsPerDay, 0).UTC().Date()
	if year <= 0 {
		year, era = 1-year, " BC"
	}
	dst = append(appendPadded(dst, int64(year), 4), '-')
	dst = append(appendPadded(dst, int64(month), 2), '-')
	return appendPadded(dst, int64(dayOfMonth), 2), era
}

func appendClock(dst []byte, micros int64) []byte {
	seconds, fraction := micros/microsPerSecond, micros%microsPerSecond
	dst = append(appendPadded(dst, seconds/3600, 2), ':')
	dst = append(appendPadded(dst, seconds/60%60, 2), ':')
	if dst = appendPadded(dst, seconds%60, 2); fraction == 0 {
		return dst
	}
	return bytes.TrimRight(appendPadded(append(dst, '.'), fraction, microDigits), "0")
}
