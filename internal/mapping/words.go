package mapping

import (
	"bytes"
	"strings"
	"sync"
	"time"
)

// The words that a date or time may hold.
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

func (s *spelling) readWord() error {
	end := 1
	for end < len(s.rest) && isLetter(s.rest[end]) {
		end++
	}
	word, rest := s.rest[:end], s.rest[end:]
	switch {
	case isWord(word, "t"), isWord(word, "at"), isWord(word, "ad"), isOrdinalSuffix(word), nameIndex(word, dayNames) >= 0:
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
