package decode

import (
	"time"
)

// With time.precision.mode=structured, Debezium sends dates, times and intervals as objects of their parts.

var notStructured = invalid("the parts of the date or time are missing, or the calendar has no such date")

// timeParts reads the parts of one such object.
type timeParts struct {
	reader  *Reader
	members []Value
	// bad is set once a part is missing or out of its range.
	bad bool
}

func (p *timeParts) has(name string) bool { return lastNamed(p.members, name) != nil }

func (p *timeParts) within(name string, least, most int64) int64 {
	var part Value
	if member := lastNamed(p.members, name); member != nil {
		part = parseInteger(p.reader, *member)
	}
	if part.Kind != Int || part.n < least || part.n > most {
		p.bad = true
		return 0
	}
	return part.n
}

// Structured returns the date, time or interval that an object of parts holds, and any other value as it is.
func (r *Reader) Structured(v *Value) Value {
	if v.Kind != Object {
		return *v
	}
	members, _ := r.Members(v) // a column that needs the members meets the error again
	p := timeParts{reader: r, members: members}
	var whole Value
	switch special := lastNamed(members, "specialValue"); {
	case special != nil && string(special.data) == "POSITIVE_INFINITY":
		return infinity
	case special != nil && string(special.data) == "NEGATIVE_INFINITY":
		return minusInfinity
	case special != nil:
		whole = p.dated()
	case p.has("years") && p.has("nanos"):
		whole = p.duration()
	case p.has("hour") && p.has("nanos") && !p.has("year"):
		whole = p.timeOfDay()
	default:
		return *v
	}
	if p.bad {
		return notStructured
	}
	return whole
}

func structured(r *Reader, v Value) Value { return r.Structured(&v) }

func (p *timeParts) dated() Value {
	const maxYear = 5874897 // Postgres's
	year, month, dayOfMonth := p.within("year", -maxYear, maxYear), p.within("month", 1, 12), p.within("day", 1, 31)
	midnight := time.Date(int(year), time.Month(month), int(dayOfMonth), 0, 0, 0, 0, time.UTC)
	p.bad = p.bad || midnight.Day() != int(dayOfMonth)
	if !p.has("hour") {
		return Value{Kind: Date, n: midnight.Unix() / secondsPerDay}
	}
	seconds, nanos := p.clock()
	v := Value{Kind: LocalTimestamp, n: midnight.Unix() + seconds, m: int32(nanos)}
	if p.has("offsetSeconds") {
		v.Kind, v.n = Timestamp, v.n-p.offset()
	}
	return v
}

func (p *timeParts) clock() (seconds, nanos int64) {
	seconds = p.within("hour", 0, 24)*3600 + p.within("minute", 0, 59)*60 + p.within("second", 0, 59)
	nanos = p.within("nanos", 0, int64(time.Second)-1)
	p.bad = p.bad || seconds*int64(time.Second)+nanos > int64(day)
	return seconds, nanos
}

func (p *timeParts) offset() int64 { return p.within("offsetSeconds", -secondsPerDay, secondsPerDay) }

func (p *timeParts) timeOfDay() Value {
	seconds, nanos := p.clock()
	v := Value{Kind: Time, n: seconds*int64(time.Second) + nanos}
	if !p.has("offsetSeconds") {
		return v
	}
	r, offset, sign := p.reader, p.offset(), byte('+')
	if offset < 0 {
		offset, sign = -offset, '-'
	}
	text, _ := r.AppendText(r.text, &v) // a Time always has text
	text = time.Unix(offset, 0).UTC().AppendFormat(append(text, sign), time.TimeOnly)
	return Value{Kind: String, shape: ZonedTime, data: r.keep(text)}
}

func (p *timeParts) duration() Value {
	part := func(name string) int64 { return p.within(name, -maxSeconds, maxSeconds) }
	months, days := part("years")*12+part("months"), part("days")
	seconds, nanos := split(part("nanos"), time.Nanosecond)
	seconds += part("hours")*3600 + part("minutes")*60 + part("seconds")
	switch { // Each part has its own sign.
	case seconds > 0 && nanos < 0:
		seconds, nanos = seconds-1, nanos+int64(time.Second)
	case seconds < 0 && nanos > 0:
		seconds, nanos = seconds+1, nanos-int64(time.Second)
	}
	return p.reader.interval(months, days, seconds, nanos)
}
