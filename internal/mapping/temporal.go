package mapping

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/config"
	"oncesink/internal/decode"
	"oncesink/internal/row"
)

// Postgres counts days and microseconds from 2000-01-01. The ends are exclusive.
const (
	postgresEpochDays    = 10957
	postgresEpochSeconds = postgresEpochDays * secondsPerDay
	firstDay             = -2451545   // 4714-11-24 BC
	dateEndDay           = 2145031949 // 5874898-01-01
	timestampEndDay      = 106751983  // 294277-01-01
)

var (
	errNoDate       = errors.New("the value is a time of day with no date")
	errNoClock      = errors.New("the value has no time of day")
	errTimeRange    = errors.New("the time is out of the type's range: if it was a number, check the column's epoch setting")
	errRepeatedHour = errors.New("the key falls in an hour that time_zone repeats, where two times would become one: " +
		"make the column timestamptz, or set round: true in its entry under columns")
	errClockZone = errors.New("the offset of time_zone depends on the date, and the value has none: " +
		"send a date too, or give an offset only where the column is timetz")
	errIntervalKey = errors.New("an interval with a precision or a list of fields rounds its values, which a key must not: " +
		"make the column a plain interval, or set round: true in its entry under columns")
)

// momentOf reads a value as a date or time.
func (r *rules) momentOf(e *Encoder, v *decode.Value) (moment, error) {
	switch v.Kind {
	case decode.String:
		if r.Epoch == "" || !e.isNumber(v) {
			m, err := parseMoment(v.Data(), r.DateOrder)
			if err != nil && e.isNumber(v) {
				err = errNoEpoch
			}
			// To Debezium, as in ISO 8601, the year 0000 is 1 BC. To Postgres it is a mistake.
			if err != nil && e.change.Op != decode.OpNone && bytes.HasPrefix(v.Data(), []byte("0000-")) {
				e.scratch = append(append(e.scratch[:0], '+'), v.Data()...)
				return parseMoment(e.scratch, r.DateOrder)
			}
			return m, err
		}
	case decode.Date:
		return moment{seconds: v.Int() * secondsPerDay, hasDate: true}, nil
	case decode.Time:
		m := instant(v.Int()/1e9, v.Int()%1e9)
		m.hasDate, m.hasOffset = false, false
		return m, nil
	case decode.Timestamp, decode.LocalTimestamp:
		t := v.Time()
		m := instant(t.Unix(), int64(t.Nanosecond()))
		m.hasOffset = v.Kind == decode.Timestamp
		return m, nil
	case decode.Int, decode.Number, decode.Decimal, decode.Float32, decode.Float64:
	default:
		inner, err := e.timeIn(v, "a date or time")
		if err != nil {
			return moment{}, err
		}
		return r.momentOf(e, inner)
	}
	d, err := e.decimalOf(v, "")
	if err != nil {
		return moment{}, err
	}
	return epochMoment(d, r.Epoch)
}

// timeIn returns the value inside an object of MongoDB's extended JSON, or of a time's parts. It lasts until the next call.
func (e *Encoder) timeIn(v *decode.Value, want string) (*decode.Value, error) {
	if v.Kind != decode.Object {
		return nil, errKind(v, want)
	}
	inner, ok := e.reader.UnwrappedTime(v)
	if !ok && e.change.Schemaless {
		inner = e.reader.Structured(v)
		ok = inner.Kind != decode.Object
	}
	if !ok {
		return nil, errKind(v, want)
	}
	e.retyped = inner
	return &e.retyped, inner.Err()
}

// isNumber reports whether a String holds a finite number.
func (e *Encoder) isNumber(v *decode.Value) bool {
	return e.number.parse(v.Data()) == nil && e.number.form == finite
}

func (r *rules) datedMomentOf(e *Encoder, v *decode.Value) (moment, error) {
	m, err := r.momentOf(e, v)
	if err == nil && !m.hasDate {
		err = errNoDate
	}
	return m, err
}

func (b *codecBuilder) date() codec {
	encode := func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
		m, err := b.datedMomentOf(e, v)
		if err != nil {
			return dst, err
		}
		if !m.hasClock { // A date is the same date whatever offset follows it.
			m.hasOffset = false
		}
		day, _ := floorDivMod(m.wall(b.zone)-postgresEpochSeconds, secondsPerDay)
		switch {
		case m.infinity > 0:
			day = math.MaxInt32
		case m.infinity < 0:
			day = math.MinInt32
		case day < firstDay || day >= dateEndDay:
			return dst, errTimeRange
		}
		return binary.BigEndian.AppendUint32(dst, uint32(day)), nil
	}
	return codec{encode: encode, text: dateText, guarded: true}
}

func (b *codecBuilder) timestamp(t *row.Type) codec {
	zoned, step := t.OID == pgtype.TimestamptzOID, microStep(t)
	encode := func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
		m, err := b.datedMomentOf(e, v)
		if err != nil {
			return dst, err
		}
		micros, err := b.timestampOf(&m, zoned, step)
		return binary.BigEndian.AppendUint64(dst, uint64(micros)), err
	}
	suffix := ""
	if zoned {
		suffix = "+00"
	}
	text := func(dst, value []byte) []byte { return timestampText(dst, value, suffix) }
	return codec{encode: encode, text: text, guarded: true}
}

func (r *rules) timestampOf(m *moment, zoned bool, step int64) (int64, error) {
	var seconds int64
	switch {
	case m.infinity > 0:
		return math.MaxInt64, nil
	case m.infinity < 0:
		return math.MinInt64, nil
	case zoned:
		seconds = m.utc(r.zone)
	default:
		seconds = m.wall(r.zone) + m.leap
		if r.exact() && m.hasOffset && seconds-clockOffset(seconds, r.zone) != m.utc(r.zone) {
			return 0, errRepeatedHour
		}
	}
	seconds -= postgresEpochSeconds
	if whole := seconds + m.micros/microsPerSecond; whole < firstDay*secondsPerDay || whole >= timestampEndDay*secondsPerDay {
		return 0, errTimeRange
	}
	return r.fitMicros(seconds*microsPerSecond+m.micros, m.rounded, step)
}

// microStep is the count of microseconds between neighbouring values of a type.
func microStep(t *row.Type) int64 {
	if t.Modifier < 0 || t.Modifier > microDigits {
		return 1
	}
	return powersOfTen[microDigits-t.Modifier]
}

// fitMicros rounds to a step as Postgres does, with halves away from zero.
func (r *rules) fitMicros(micros int64, rounded bool, step int64) (int64, error) {
	switch {
	case r.exact() && (rounded || micros%step != 0):
		return 0, errKeyRounded
	case step == 1:
		return micros, nil
	case micros < 0:
		return (micros - step/2) / step * step, nil
	}
	return (micros + step/2) / step * step, nil
}

// timeOfDay serves time and timetz, whose binary format adds the seconds west of UTC.
func (b *codecBuilder) timeOfDay(t *row.Type) codec {
	zoned, step := t.OID == pgtype.TimetzOID, microStep(t)
	encode := func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
		m, err := b.clockOf(e, v, zoned)
		if err != nil {
			return dst, err
		}
		micros, err := b.fitMicros((m.seconds+m.leap)*microsPerSecond+m.micros, m.rounded, step)
		if micros > microsPerDay {
			return dst, errTimeRange
		}
		if dst = binary.BigEndian.AppendUint64(dst, uint64(micros)); zoned {
			dst = binary.BigEndian.AppendUint32(dst, uint32(-m.offset))
		}
		return dst, err
	}
	return codec{encode: encode, text: timeText, guarded: true}
}

// clockOf reads a time of day: with its offset if zoned, and otherwise in the route's zone.
func (r *rules) clockOf(e *Encoder, v *decode.Value, zoned bool) (moment, error) {
	m, err := r.momentOf(e, v)
	if err != nil {
		return m, err
	}
	// A count below one day is a time since midnight, not an instant in 1970.
	if r.Epoch != "" && m.hasOffset && m.seconds >= 0 && m.seconds <= secondsPerDay && v.Kind != decode.Timestamp &&
		(v.Kind != decode.String || e.isNumber(v)) {
		m.hasDate, m.hasOffset = false, false
	}
	switch {
	case !m.hasClock:
		return m, errNoClock
	case !m.hasDate && m.hasOffset == zoned:
		return m, nil
	case !m.hasDate && r.zone.String() != time.UTC.String():
		return m, errClockZone
	case !zoned:
		m.seconds = m.wall(r.zone)
	case !m.hasOffset:
		m.offset = clockOffset(m.seconds, r.zone)
	}
	_, m.seconds = floorDivMod(m.seconds, secondsPerDay)
	return m, nil
}

// interval leaves spellings to Postgres, and gives numbers their unit.
func (b *codecBuilder) interval(t *row.Type) (codec, error) {
	if b.exact() && t.Modifier >= 0 {
		return codec{}, errIntervalKey
	}
	encode := func(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
		out, err := b.appendInterval(e, dst, v)
		if err == nil && unitHangsOnFields(out[len(dst):], t.Modifier) {
			return dst, errIntervalUnit
		}
		if err == nil && b.exact() && finerThanMicros(out[len(dst):]) {
			return dst, errKeyRounded
		}
		return out, err
	}
	return codec{encode: encode, guarded: true}, nil
}

func (r *rules) appendInterval(e *Encoder, dst []byte, v *decode.Value) ([]byte, error) {
	if v.Kind == decode.Object {
		var err error
		if v, err = e.timeIn(v, "an interval"); err != nil {
			return dst, err
		}
	}
	if v.Kind == decode.Interval || v.Kind == decode.Time || v.Kind == decode.String && !e.isNumber(v) {
		return encodeText(e, dst, v)
	}
	d, err := e.decimalOf(v, "")
	switch {
	case err != nil:
		return dst, errKind(v, "an interval")
	case r.Epoch == config.EpochDays:
		return append(d.appendText(dst), " days"...), nil
	case len(d.digits) == 0 && d.form == finite: // Zero is the same in every unit.
		return append(dst, '0'), nil
	}
	err = toSeconds(d, r.Epoch)
	return append(d.appendText(dst), " seconds"...), err
}

// finerThanMicros reports whether text has a fraction of more than six places.
func finerThanMicros(text []byte) bool {
	for {
		_, after, found := bytes.Cut(text, []byte("."))
		if !found {
			return false
		}
		var digits []byte
		if digits, text = cutDigits(after); len(bytes.TrimRight(digits, "0")) > microDigits {
			return true
		}
	}
}
