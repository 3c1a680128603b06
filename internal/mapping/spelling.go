package mapping

import (
	"bytes"
	"errors"
	"strings"
	"sync"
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

var (
	monthNames = []string{"january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november", "december"}
	dayNames   = []string{"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"}
	// zoneHours leaves out the abbreviations with rival meanings, such as CST, IST and BST.
	zoneHours = map[string]int64{
		"z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3,
		"jst": 9, "kst": 9, "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7,
	}
	// namedZones holds only names that loaded, so the zone database bounds it.
	namedZones sync.Map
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
	for len(s.rest) > 0 {
		if err := s.readPart(); err != nil {
			return moment{}, err
		}
	}
	err := s.finish(order)
	return s.moment, err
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
		s.numbers = [3]int64{digitsValue(digits[:4]), digitsValue(digits[4:6]), digitsValue(digits[6:8])}
		s.widths, s.count, s.rest = [3]int{4, 2, 2}, 3, s.rest[8:]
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

func (s *spelling) readWord() error {
	end := 1
	for end < len(s.rest) && isLetter(s.rest[end]) {
		end++
	}
	word, rest := s.rest[:end], s.rest[end:]
	switch {
	case isWord(word, "t"), isWord(word, "at"), isWord(word, "ad"), isOrdinalSuffix(word), nameIndex(word, dayNames) >= 0:
	case isWord(word, "z") && !s.hasOffset && s.zone == nil:
		s.hasOffset = true
	case isWord(word, "bc"):
		s.beforeChrist = true
	case isWord(word, "am"), isWord(word, "pm"):
		if !s.hasClock || s.hour > 12 {
			return errNotMoment
		}
		if s.hour %= 12; isWord(word, "pm") {
			s.hour += 12
		}
	case isWord(word, "now"), isWord(word, "today"), isWord(word, "tomorrow"), isWord(word, "yesterday"):
		return errRelative
	case s.month == 0 && nameIndex(word, monthNames) >= 0:
		s.month = int64(nameIndex(word, monthNames)) + 1
	case len(rest) > 0 && rest[0] == '/':
		return s.readZoneName()
	case s.numericOffset && len(rest) <= 1: // The offset has already said what this abbreviation means.
	default:
		hours, known := zoneHours[strings.ToLower(borrow(word))]
		if !known || s.hasOffset || s.zone != nil {
			return s.unknownWord()
		}
		s.offset, s.hasOffset = hours*3600, true
	}
	s.rest = rest
	return nil
}

func (s *spelling) unknownWord() error {
	if s.hasClock {
		return errZoneName
	}
	return errNotMoment
}

func isOrdinalSuffix(word []byte) bool {
	return isWord(word, "st") || isWord(word, "nd") || isWord(word, "rd") || isWord(word, "th")
}

// nameIndex finds a name that is given by three letters or more.
func nameIndex(word []byte, names []string) int {
	for i := 0; i < len(names) && len(word) >= 3; i++ {
		if abbreviates(word, names[i]) {
			return i
		}
	}
	return -1
}

func (s *spelling) readZoneName() error {
	end := bytes.IndexAny(s.rest, " ]")
	if end < 0 {
		end = len(s.rest)
	}
	name := string(s.rest[:end])
	s.rest = s.rest[end:]
	if zone, ok := namedZones.Load(name); ok {
		s.zone, _ = zone.(*time.Location)
		return nil
	}
	if strings.Contains(name, ".") || strings.Contains(name, "//") {
		return s.unknownWord()
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return s.unknownWord()
	}
	namedZones.Store(name, zone)
	s.zone = zone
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
	if year == 0 {
		return errNoSuchDay
	}
	if s.beforeChrist {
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
