package repair

import (
	"errors"
	"regexp"
	"strings"
	"time"

	"oncesink/config"
)

var (
	dayOrMonthFirst = regexp.MustCompile(`^\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}\b`)
	clockOnly       = regexp.MustCompile(`^\d{1,2}:\d\d|(?i)^(today|yesterday)`)
	minutesOrMonths = regexp.MustCompile(`^\d+ ?M\b`)
	yearFirst       = regexp.MustCompile(`^(\d{4})[/.](\d\d)[/.](\d\d)`)
	universalZone   = regexp.MustCompile(`(?i) ?(UTC|GMT)( \d{4})?$`)
	zoneName        = regexp.MustCompile(`(?i)\d:\d\d [a-z]{3,5}( \d{4})?$`)
	unitWord        = regexp.MustCompile(`(?i)(s)ec(ond)?s?|(m)in(ute)?s?|(h)(ou)?rs?|(d)ays?`)
)

// namedMonthLayouts returns the spellings with a month's name, whose order is not in doubt.
func namedMonthLayouts() []string {
	layouts := []string{"Mon Jan 2 15:04:05 2006"}
	for _, date := range []string{"2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006", "Mon 2 Jan 2006"} {
		for _, clock := range []string{"", " 15:04", " 15:04:05", " 15:04:05 -0700"} {
			layouts = append(layouts, date+clock)
		}
	}
	return layouts
}

// ParseTime reads a time as people write one on a command line: a date with the
// year first or the month by name, in UTC unless it has an offset, or how long
// ago it was. What could mean two times is refused.
func ParseTime(text string, now time.Time) (time.Time, error) {
	text = strings.Join(strings.Fields(text), " ")
	text = universalZone.ReplaceAllString(yearFirst.ReplaceAllString(text, "$1-$2-$3"), "$2")
	switch {
	case strings.EqualFold(text, "now"):
		return now, nil
	case dayOrMonthFirst.MatchString(text):
		return time.Time{}, errors.New("the day and the month could be either way round; write the year first, as in 2026-03-01")
	case clockOnly.MatchString(text):
		return time.Time{}, errors.New("which day that is depends on the time zone; write the date, as in 2026-03-01T09:30:00+01:00")
	case minutesOrMonths.MatchString(text):
		return time.Time{}, errors.New("a capital M could be minutes or months; write m for minutes, or d for days")
	case zoneName.MatchString(text):
		return time.Time{}, errors.New("a zone's abbreviation can stand for several zones; write its offset, as in 2026-03-01T09:30:00+01:00")
	}
	if start, err := config.ParseStart(text); err == nil && !start.Time.IsZero() {
		return start.Time, nil
	}
	for _, layout := range namedMonthLayouts() {
		if t, err := time.Parse(layout, strings.ReplaceAll(text, ",", "")); err == nil {
			return t.UTC(), nil
		}
	}
	age := strings.TrimPrefix(strings.TrimSuffix(strings.ToLower(text), " ago"), "-")
	if d, err := config.ParseDuration(unitWord.ReplaceAllString(age, "$1$3$5$7")); err == nil && d > 0 {
		return now.Add(-d), nil
	}
	return time.Time{}, errors.New("write a time as 2026-03-01, 2026-03-01T09:30:00Z or \"1 Mar 2026 09:30\", or as how long ago it was: 90m, 2h, 7d")
}
