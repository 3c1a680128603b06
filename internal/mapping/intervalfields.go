package mapping

import (
	"errors"
	"regexp"
)

// The upper half of an interval's modifier is its list of fields.
const (
	allIntervalFields = 0x7fff
	minuteToSecond    = 1<<11 | 1<<12
)

var (
	errIntervalUnit = errors.New("the text leaves a unit to the column's list of fields: name each unit, or write hours:minutes:seconds")

	endsInBareNumber = regexp.MustCompile(`(?i)\s[-+]?[\d.]+(\s+ago)?\s*$`)
	twoPartClock     = regexp.MustCompile(`(^|[^\d:])\d+:\d+($|[^\d:.])`)
)

// unitHangsOnFields reports whether COPY, which reads text by the column's
// fields, would give it another meaning than INSERT, which does not.
func unitHangsOnFields(text []byte, modifier int32) bool {
	fields := modifier >> 16
	if modifier < 0 || fields == allIntervalFields {
		return false
	}
	return endsInBareNumber.Match(text) || fields == minuteToSecond && twoPartClock.Match(text)
}
