// Package ui presents results to people and to scripts: tables, JSON, counts,
// questions and progress. Text from records is never obeyed by a terminal.
package ui

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
)

// JSON writes v as one indented document.
func JSON[T any](w io.Writer, v T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

// Count writes a number with thousands separators: 1,234,567.
func Count[N ~int | ~int32 | ~int64](n N) string { return humanize.Comma(int64(n)) }

// Plural writes a count with a noun whose plural ends in s: "1 row", "1,200 rows".
func Plural[N ~int | ~int32 | ~int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Count(n) + " " + noun
}

// Duration writes a duration in at most two units: 340ms, 4.2s, 12s, 3m05s, 2h10m, 3d04h.
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Second:
		return fmt.Sprintf("%dms", max(d, 0).Milliseconds())
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Truncate(100*time.Millisecond).Seconds())
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%02dh", d/day, d%day/time.Hour)
}

// Time writes an instant in UTC, to the second, as the commands' flags accept it.
func Time(t time.Time) string { return t.UTC().Format(time.RFC3339) }
