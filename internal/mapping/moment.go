package mapping

import (
	"errors"
	"math"
	"strconv"
	"time"

	"oncesink/config"
)

const (
	secondsPerDay   = 86400
	microsPerSecond = 1_000_000
	microsPerDay    = secondsPerDay * microsPerSecond
	microDigits     = 6
)

var errNoEpoch = errors.New("a bare number does not say its unit: set epoch to days, s, ms, us or ns in the column's entry under columns")

// moment is a date, a time of day or both, as a record gives it.
type moment struct {
	// seconds is what the calendar and the clock show, counted from 1970-01-01.
	seconds int64
	// micros is the fraction, rounded. It is apart from seconds because
	// rounding up to a whole second must not move the moment to the next day.
	micros int64
	// leap is the second by which 23:59:60 and 24:00:00 pass 23:59:59.
	leap int64
	// offset is the clock's seconds east of UTC, where hasOffset is set.
	offset int64
	// infinity is 1 or -1 for the two infinities.
	infinity                     int8
	hasDate, hasClock, hasOffset bool
	// rounded is set where micros dropped digits.
	rounded bool
}

// instant is the moment so many seconds and nanoseconds after 1970-01-01 UTC.
func instant(seconds, nanos int64) moment {
	m := moment{seconds: seconds, micros: nanos / 1000, hasDate: true, hasClock: true, hasOffset: true}
	if nanos%1000 != 0 {
		m.micros, m.rounded = roundMicros(float64(nanos)/1e9), true
	}
	return m
}

// roundMicros rounds a fraction of a second by the same steps as Postgres,
// whose halves fall either way.
func roundMicros(fraction float64) int64 { return int64(math.RoundToEven(fraction * microsPerSecond)) }

// setFraction takes the digits after the seconds' decimal point.
func (m *moment) setFraction(digits []byte) {
	for len(digits) > microDigits && digits[len(digits)-1] == '0' {
		digits = digits[:len(digits)-1]
	}
	if len(digits) <= microDigits {
		m.micros = digitsValue(digits) * powersOfTen[microDigits-len(digits)]
		return
	}
	var buf [maxMomentLength]byte
	fraction, _ := strconv.ParseFloat(borrow(append(append(buf[:0], '.'), digits...)), 64) // Digits always parse.
	m.micros, m.rounded = roundMicros(fraction), true
}

var powersOfTen = [...]int64{1, 10, 100, 1_000, 10_000, 100_000, 1_000_000}

// secondPlaces returns the decimal places of a second that a unit stands for.
func secondPlaces(unit config.Epoch) (places int, ok bool) {
	switch unit {
	case config.EpochSeconds:
		return 0, true
	case config.EpochMillis:
		return 3, true
	case config.EpochMicros:
		return 6, true
	case config.EpochNanos:
		return 9, true
	default:
		return 0, false
	}
}

// toSeconds turns a count of the unit into seconds.
func toSeconds(d *decimal, unit config.Epoch) error {
	places, ok := secondPlaces(unit)
	if !ok {
		return errNoEpoch
	}
	if len(d.digits) > 0 {
		d.point -= places
		d.trimScale()
	}
	return nil
}

// epochMoment reads d as a count of units since 1970-01-01. It changes d.
func epochMoment(d *decimal, unit config.Epoch) (moment, error) {
	if unit == config.EpochDays {
		days, err := d.whole()
		if err != nil || !d.fits(0) || days != int64(int32(days)) {
			return moment{}, errors.New("with epoch: days, the value must be a whole number of days")
		}
		return moment{seconds: days * secondsPerDay, hasDate: true}, nil
	}
	if err := toSeconds(d, unit); err != nil {
		return moment{}, err
	}
	seconds, err := d.whole()
	if err != nil || seconds > math.MaxInt32*secondsPerDay || seconds < math.MinInt32*secondsPerDay {
		return moment{}, errors.New("the time is out of range: check the column's epoch setting")
	}
	var nanos int64
	for i := range 9 {
		nanos = nanos*10 + int64(d.digit(d.point+i))
	}
	if d.negative && nanos > 0 {
		seconds, nanos = seconds-1, 1e9-nanos
	}
	m := instant(seconds, nanos)
	m.rounded = !d.fits(microDigits)
	return m, nil
}

// utc returns the seconds since 1970 in UTC, reading a clock with no offset in zone.
func (m *moment) utc(zone *time.Location) int64 {
	seconds := m.seconds + m.leap
	if m.hasOffset {
		return seconds - m.offset
	}
	return seconds - clockOffset(seconds, zone)
}

// wall returns what the calendar and the clock show in zone, without m.leap.
func (m *moment) wall(zone *time.Location) int64 {
	if !m.hasOffset {
		return m.seconds
	}
	utc := m.seconds - m.offset
	return utc + offsetAt(utc+m.leap, zone)
}

func offsetAt(utc int64, zone *time.Location) int64 {
	if zone == time.UTC {
		return 0
	}
	_, offset := time.Unix(utc, 0).In(zone).Zone()
	return int64(offset)
}

// clockOffset is zone's offset when its clocks show wall. As in Postgres, a
// skipped time takes the offset before the change, and a repeated time the one after.
func clockOffset(wall int64, zone *time.Location) int64 {
	after := offsetAt(wall+secondsPerDay, zone)
	if offsetAt(wall-after, zone) == after {
		return after
	}
	return offsetAt(wall-secondsPerDay, zone)
}

// floorDivMod divides by a positive number, leaving a remainder that is not negative.
func floorDivMod(n, by int64) (quotient, remainder int64) {
	quotient, remainder = n/by, n%by
	if remainder < 0 {
		return quotient - 1, remainder + by
	}
	return quotient, remainder
}
