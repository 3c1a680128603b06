package mapping

import (
	"bytes"
	"errors"
	"time"

	"oncesink/config"
)

const (
	maxMomentLength = 128
	maxOffsetHours  = 15
	maxYearDigits   = 7
)

var (
	errNotMoment = errors.New("the value is not a date or time in a known spelling, such as 2026-03-01T12:00:00Z")
	errNoSuchDay = errors.New("the calendar or the clock has no such date or time")
	errDateOrder = errors.New("the order of day and month is ambiguous: set date_order to dmy or mdy in the column's entry under columns")
	errShortYear = errors.New("the date is ambiguous without a year of four digits")
	errRelative  = errors.New("a word such as now or today would change with each replay: send the time itself, or take the column from kafka.timestamp under columns")
	errZoneName  = errors.New("the time zone or word is unknown or ambiguous: send an offset or a name such as Europe/Paris, or leave it out and set time_zone")
)

// spelling gathers the parts of a date or time in the order in which they are written.
type spelling struct {
	moment
	rest []byte
	// numbers are the date's numeric parts, and widths their counts of digits.
	numbers [3]int64
	widths  [3]int
	count   int
	// month is set where the month is given by name.
	month                int64
	hour, minute, second int64
	beforeChrist         bool
	// yearSign is 1 or -1 before a year in ISO 8601's expanded form, in which 0 is 1 BC.
	yearSign int64
	// numericOffset is set once an offset such as +01:00 has been read.
	numericOffset bool
	zone          *time.Location
}

// parseMoment reads a date, a time of day, or both.
func parseMoment(text []byte, order config.DateOrder) (moment, error) {
	if text = trimSpace(text); len(text) > maxMomentLength {
		return moment{}, errNotMoment
	}
	if word, negative := cutSign(text); isWord(word, "infinity") {
		if negative {
			return moment{infinity: -1, hasDate: true}, nil
		}
		return moment{infinity: 1, hasDate: true}, nil
	}
	s := spelling{rest: text}
	s.readYearSign()
	s.readISO()
	for len(s.rest) > 0 {
		if err := s.readPart(); err != nil {
			return moment{}, err
		}
	}
	err := s.finish(order)
	return s.moment, err
}

// readYearSign takes the sign from the start of +12000-01-01 or -0043-03-15.
func (s *spelling) readYearSign() {
	if len(s.rest) == 0 || s.rest[0] != '+' && s.rest[0] != '-' {
		return
	}
	unsigned, negative := cutSign(s.rest)
	if year, rest := cutDigits(unsigned); len(year) >= 4 && len(year) <= maxYearDigits && len(rest) > 0 && rest[0] == '-' {
		if s.rest, s.yearSign = unsigned, 1; negative {
			s.yearSign = -1
		}
	}
}

// readISO is a short cut through the commonest start, 2006-01-02T, to the state that readPart would reach.
func (s *spelling) readISO() {
	const length = len(time.DateOnly)
	t := s.rest
	if len(t) < length || t[4] != '-' || t[7] != '-' || len(t) > length && isDigit(t[length]) ||
		max(t[0]-'0', t[1]-'0', t[2]-'0', t[3]-'0', t[5]-'0', t[6]-'0', t[8]-'0', t[9]-'0') > 9 {
		return
	}
	s.setDate(t[:4], t[5:7], t[8:length])
	if s.rest = t[length:]; len(s.rest) > 1 && s.rest[0] == 'T' && isDigit(s.rest[1]) {
		s.rest = s.rest[1:]
	}
}

func (s *spelling) setDate(year, month, day []byte) {
	s.numbers = [3]int64{digitsValue(year), digitsValue(month), digitsValue(day)}
	s.widths, s.count = [3]int{len(year), len(month), len(day)}, len(s.numbers)
}

func (s *spelling) readPart() error {
	switch c := s.rest[0]; {
	case isDigit(c):
		return s.readNumber()
	case s.hasClock && (c == '+' || c == '-'), s.count == len(s.numbers) && c == '+':
		return s.readOffset()
	case c == '-' && s.count == len(s.numbers) && len(s.rest) == len("-05:00") && s.rest[3] == ':':
		return s.readOffset()
	case c == '-' || c == '/' || c == '.' || c == ':':
		if s.count == 0 && s.month == 0 {
			return errNotMoment
		}
	case c|lowerCaseBit == 'z' && len(s.rest) == 1 && !s.hasOffset:
		s.hasOffset = true
	case isLetter(c):
		return s.readWord()
	case c == '(' && s.numericOffset && bytes.HasSuffix(s.rest, []byte(")")):
		s.rest = nil // A comment that names the zone.
		return nil
	case c != ',' && c != '[' && c != ']' && !isSpace(c):
		return s.skipMark()
	}
	s.rest = s.rest[1:]
	return nil
}

// skipMark passes the East Asian marks of year, month and day, and the narrow
// space that locale-aware formatters put before AM and PM.
func (s *spelling) skipMark() error {
	for _, mark := range [...]string{"年", "月", "日", "\u202f", "\u00a0"} {
		if rest, ok := bytes.CutPrefix(s.rest, []byte(mark)); ok {
			s.rest = rest
			return nil
		}
	}
	return errNotMoment
}

func (s *spelling) readNumber() error {
	digits, rest := cutDigits(s.rest)
	dated := s.count == len(s.numbers) || s.count == 2 && s.month != 0
	switch {
	case len(digits) <= 2 && len(rest) > 0 && rest[0] == ':', dated:
		return s.readClock()
	case s.count == 0 && (len(digits) == len("20060102") || len(digits) == len("20060102150405")):
		s.setDate(digits[:4], digits[4:6], digits[6:8])
		s.rest = s.rest[8:]
	case len(digits) > maxYearDigits:
		return errNotMoment
	default:
		s.numbers[s.count], s.widths[s.count] = digitsValue(digits), len(digits)
		s.count, s.rest = s.count+1, rest
	}
	return nil
}

// readClock reads 15:04, 15:04:05, 1504 or 150405, and the seconds' fraction.
func (s *spelling) readClock() error {
	parts, count := s.readSexagesimal()
	if s.hasClock || count < 2 {
		return errNotMoment
	}
	s.hour, s.minute, s.second, s.hasClock = parts[0], parts[1], parts[2], true
	if len(s.rest) > 1 && (s.rest[0] == '.' || s.rest[0] == ',') && isDigit(s.rest[1]) {
		if count < 3 {
			return errNotMoment
		}
		var fraction []byte
		fraction, s.rest = cutDigits(s.rest[1:])
		s.setFraction(fraction)
	}
	return nil
}

// readSexagesimal reads hours, minutes and seconds, with colons or without,
// and returns how many it found: 0 if they are malformed.
func (s *spelling) readSexagesimal() (parts [3]int64, count int) {
	digits, rest := cutDigits(s.rest)
	if len(digits) == 4 || len(digits) == 6 {
		for ; len(digits) > 0; digits, count = digits[2:], count+1 {
			parts[count] = digitsValue(digits[:2])
		}
		s.rest = rest
		return parts, count
	}
	for len(digits) == 1 || len(digits) == 2 {
		parts[count], s.rest = digitsValue(digits), rest
		more := len(rest) > 0 && rest[0] == ':'
		if count++; !more {
			return parts, count
		} else if count == len(parts) {
			break
		}
		digits, rest = cutDigits(rest[1:])
	}
	return parts, 0
}

func (s *spelling) readOffset() error {
	var negative bool
	s.rest, negative = cutSign(s.rest)
	parts, count := s.readSexagesimal()
	// An offset may follow UTC or GMT, and no other zone.
	if count == 0 || s.numericOffset || s.offset != 0 || s.zone != nil {
		return errNotMoment
	}
	if parts[0] > maxOffsetHours || parts[1] > 59 || parts[2] > 59 {
		return errNoSuchDay
	}
	if s.offset = parts[0]*3600 + parts[1]*60 + parts[2]; negative {
		s.offset = -s.offset
	}
	s.hasOffset, s.numericOffset = true, true
	return nil
}

func (s *spelling) finish(order config.DateOrder) error {
	s.seconds = s.hour*3600 + s.minute*60 + s.second
	if s.minute > 59 || s.second > 60 || s.seconds*microsPerSecond+s.micros > microsPerDay {
		return errNoSuchDay
	}
	if s.second == 60 || s.hour == 24 {
		s.seconds, s.leap = s.seconds-1, 1
	}
	if s.hasDate = s.count > 0 || s.month != 0; !s.hasDate {
		if !s.hasClock || s.zone != nil {
			return errNotMoment
		}
		return nil
	}
	year, month, day, err := s.date(order)
	if err != nil {
		return err
	}
	switch {
	case s.yearSign != 0 && s.beforeChrist, s.yearSign == 0 && year == 0:
		return errNoSuchDay
	case s.yearSign != 0:
		year *= s.yearSign
	case s.beforeChrist:
		year = 1 - year
	}
	midnight := time.Date(int(year), time.Month(month), int(day), 0, 0, 0, 0, time.UTC)
	if month < 1 || month > 12 || day < 1 || day > 28 && midnight.Day() != int(day) || day > 31 {
		return errNoSuchDay
	}
	s.seconds += midnight.Unix()
	if s.zone != nil && !s.hasOffset {
		s.offset, s.hasOffset = clockOffset(s.seconds+s.leap, s.zone), true
	}
	return nil
}

// date decides which number is which. The year is the one with four digits or more.
func (s *spelling) date(order config.DateOrder) (year, month, day int64, err error) {
	a, b, c := s.numbers[0], s.numbers[1], s.numbers[2]
	switch named := s.month != 0; {
	case named && s.count != 2, !named && s.count != 3:
		return 0, 0, 0, errNotMoment
	case named && s.widths[0] >= 4:
		return a, s.month, b, nil
	case named && s.widths[1] >= 4:
		return b, s.month, a, nil
	case s.widths[0] >= 4:
		return a, b, c, nil
	case s.widths[2] < 4:
		return 0, 0, 0, errShortYear
	case order == config.DateOrderDMY, order == "" && a > 12:
		return c, b, a, nil
	case order == config.DateOrderMDY, b > 12, a == b:
		return c, a, b, nil
	}
	return 0, 0, 0, errDateOrder
}
