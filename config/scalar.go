package config

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // time_zone works on a machine with no zone files
)

// No error in this file quotes the value: a misplaced one may be a secret.

// scalars holds a parser for every type that is written as one value and is not plain text.
var scalars = map[reflect.Type]func(string) (reflect.Value, error){
	reflect.TypeFor[bool]():           reflected(parseBool),
	reflect.TypeFor[int]():            reflected(parseInt),
	reflect.TypeFor[Size]():           reflected(parseSize),
	reflect.TypeFor[time.Duration]():  reflected(ParseDuration),
	reflect.TypeFor[Start]():          reflected(ParseStart),
	reflect.TypeFor[*time.Location](): reflected(parseZone),
	reflect.TypeFor[*regexp.Regexp](): reflected(parsePattern),
}

func reflected[T any](parse func(string) (T, error)) func(string) (reflect.Value, error) {
	return func(s string) (reflect.Value, error) {
		v, err := parse(strings.TrimSpace(s))
		return reflect.ValueOf(v), err
	}
}

func isScalar(t reflect.Type) bool { return t.Kind() == reflect.String || scalars[t] != nil }

func parseBool(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("must be true or false")
}

func parseInt(s string) (int, error) {
	n, err := strconv.Atoi(strings.ReplaceAll(s, "_", ""))
	if err != nil {
		return 0, errors.New("must be a whole number, such as 10000")
	}
	return n, nil
}

var (
	sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([kmg]i?)?b?$`)
	sizeUnits  = map[string]float64{"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}
)

func parseSize(s string) (Size, error) {
	if m := sizeSyntax.FindStringSubmatch(strings.ToLower(s)); m != nil {
		if n, err := strconv.ParseFloat(m[1], 64); err == nil {
			return Size(min(math.Round(n*sizeUnits[m[2]]), math.MaxInt32)), nil
		}
	}
	return 0, errors.New("must be a size, such as 4MiB or 500kB")
}

var daysSyntax = regexp.MustCompile(`^(\d{1,4})d(\d.*)?$`)

// ParseDuration reads a duration with its units, days included.
func ParseDuration(s string) (time.Duration, error) {
	s = strings.ToLower(strings.ReplaceAll(s, " ", ""))
	if m := daysSyntax.FindStringSubmatch(s); m != nil {
		days, _ := strconv.Atoi(m[1])
		s = strconv.Itoa(24*days) + "h" + m[2]
	}
	d, err := time.ParseDuration(s)
	if err != nil {
		return 0, errors.New("must be a duration with its unit, such as 500ms, 45s, 10m, 1h or 7d")
	}
	return d, nil
}

var timeLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05",
	"2006-01-02T15:04Z07:00", "2006-01-02T15:04Z0700", "2006-01-02T15:04Z07", "2006-01-02T15:04", time.DateOnly,
}

// ParseStart reads earliest, latest or an ISO 8601 time, which is in UTC unless it has an offset.
func ParseStart(s string) (Start, error) {
	s = strings.ToUpper(s)
	if s == "EARLIEST" || s == "LATEST" {
		return Start{Latest: s == "LATEST"}, nil
	}
	s = strings.ReplaceAll(strings.Replace(s, " ", "T", 1), " ", "")
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, s); err == nil {
			return Start{Time: t.UTC()}, nil
		}
	}
	return Start{}, errors.New("must be earliest, latest or a time, such as 2026-03-01 or 2026-03-01T09:30:00Z")
}

var errLocalZone = errors.New("must name a zone: members on different machines could disagree about the local one")

func parseZone(s string) (*time.Location, error) {
	if strings.EqualFold(s, "UTC") || strings.EqualFold(s, "Z") {
		return time.UTC, nil
	}
	if strings.EqualFold(s, "Local") {
		return nil, errLocalZone
	}
	if t, err := time.Parse("-07:00", s); err == nil {
		_, offset := t.Zone()
		return time.FixedZone(s, offset), nil
	}
	zone, err := time.LoadLocation(s)
	if err != nil {
		return nil, errors.New("must be an IANA zone in its own letter case, such as Europe/Berlin, or an offset, such as +08:00")
	}
	return zone, nil
}

const patternStart, patternEnd = "^(?:", ")$"

func parsePattern(s string) (*regexp.Regexp, error) {
	// Compiled alone first: a)|(b would otherwise escape the anchors.
	re, err := regexp.Compile(s)
	if err == nil {
		re, err = regexp.Compile(patternStart + s + patternEnd)
	}
	if bad := (*syntax.Error)(nil); errors.As(err, &bad) {
		return nil, fmt.Errorf(`must be a regular expression, such as orders\..* (%s)`, bad.Code)
	}
	return re, err
}

// source is the route's topic, or its pattern as it was written.
func (r Route) source() string {
	if r.TopicPattern == nil {
		return r.Topic
	}
	return unanchored(r.TopicPattern)
}

// unanchored undoes parsePattern. A pattern that it did not make comes back whole.
func unanchored(re *regexp.Regexp) string {
	inner, starts := strings.CutPrefix(re.String(), patternStart)
	inner, ends := strings.CutSuffix(inner, patternEnd)
	if _, err := syntax.Parse(inner, syntax.Perl); starts && ends && err == nil {
		return inner
	}
	return re.String()
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold drops what people vary in a word: letter case and separators.
func fold(s string) string { return separators.Replace(strings.ToLower(s)) }

// parseWord returns the word of the list that s spells.
func parseWord(s string, words []string) (string, error) {
	for _, w := range words {
		if fold(w) == fold(s) {
			return w, nil
		}
	}
	return "", fmt.Errorf("must be one of %s", strings.Join(words, ", "))
}

// checkBounds holds a number to the min and max of its tag.
func checkBounds(v reflect.Value, tag reflect.StructTag) error {
	bound := func(text string) int64 {
		b, _ := scalars[v.Type()](text)
		return b.Int()
	}
	if low := tag.Get("min"); low != "" && v.Int() < bound(low) {
		return fmt.Errorf("must be at least %s", low)
	}
	if high := tag.Get("max"); high != "" && v.Int() > bound(high) {
		return fmt.Errorf("must be at most %s", high)
	}
	return nil
}
