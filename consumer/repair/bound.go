package repair

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// Bound is one end of a range, as a person gave it. The zero value leaves it to the default.
type Bound struct {
	// text is the bound as written, which unlike a time such as 2h is the same on the next run.
	text   string
	kind   boundKind
	offset int64
	time   time.Time
}

type boundKind int

const (
	boundDefault boundKind = iota
	boundEarliest
	boundLatest
	boundOffset
	boundTime
)

// ParseBound reads earliest, latest, an offset, or a time as ParseTime does.
func ParseBound(text string, now time.Time) (Bound, error) {
	text = strings.TrimSpace(text)
	b := Bound{text: text}
	var err error
	switch b.offset, err = strconv.ParseInt(text, 10, 64); {
	case strings.EqualFold(text, "earliest"):
		b.kind = boundEarliest
	case strings.EqualFold(text, "latest"):
		b.kind = boundLatest
	case err == nil && b.offset >= 0:
		b.kind = boundOffset
	case err == nil || errors.Is(err, strconv.ErrRange):
		return Bound{}, errors.New("no partition can have that offset")
	default:
		b.kind = boundTime
		b.time, err = ParseTime(text, now)
		return b, err
	}
	return b, nil
}

// String says how the bound was understood.
func (b Bound) String() string {
	switch b.kind {
	case boundOffset:
		return "offset " + strconv.FormatInt(b.offset, 10)
	case boundTime:
		return b.time.UTC().Format(time.RFC3339)
	}
	return strings.ToLower(b.text)
}

// asOf returns the bound as it was understood at another moment. Only one such as 2h differs.
func (b Bound) asOf(then time.Time) Bound {
	if earlier, err := ParseBound(b.text, then); err == nil {
		return earlier
	}
	return b
}

// IsOffset reports whether the bound is a number.
func (b Bound) IsOffset() bool { return b.kind == boundOffset }

// IsTime reports whether the bound is a time.
func (b Bound) IsTime() bool { return b.kind == boundTime }

// notBefore reports whether a range from b to other is empty in any topic.
func (b Bound) notBefore(other Bound) bool {
	if b.kind == boundLatest || other.kind == boundEarliest {
		return true
	}
	return b.kind == other.kind &&
		(b.kind == boundOffset && b.offset >= other.offset || b.kind == boundTime && !b.time.Before(other.time))
}
