package ui

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"
)

func TestTableAlignsWideTextAndSpellsOutControls(t *testing.T) {
	table := NewTable("NAME", "N", "NOTE").AlignRight(1)
	table.Row("東京都", "1,200", "a\nb")
	table.Row("\x1b[2J", "7", "")
	want := `NAME         N  NOTE
東京都   1,200  a\nb
\x1b[2J      7
`
	if got := table.String(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestTableFoldsItsLastColumnWithinItself(t *testing.T) {
	table := NewTable("ID", "REASON").Wrap(26)
	table.Row("1", "the order of day and month is ambiguous")
	want := "ID  REASON\n1   the order of day and\n    month is ambiguous\n"
	if got := table.String(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestShortenCountsTerminalCells(t *testing.T) {
	for text, want := range map[string]string{"abcde": "abcde", "abcdef": "abcd…", "a東京都": "a東…", "a\tbcd": `a\tb…`} {
		if got := Shorten(text, 5); got != want {
			t.Errorf("Shorten(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestDurationHasAtMostTwoUnits(t *testing.T) {
	for given, want := range map[string]string{
		"-1s": "0ms", "340ms": "340ms", "9.99s": "9.9s", "59.9s": "59s", "185s": "3m05s", "130m": "2h10m", "76h": "3d04h",
	} {
		if d, _ := time.ParseDuration(given); Duration(d) != want {
			t.Errorf("Duration(%s) = %s, want %s", given, Duration(d), want)
		}
	}
}

func TestPipedInputIsNotConsent(t *testing.T) {
	if agreed, err := Confirm(t.Context(), strings.NewReader("y\n"), io.Discard, "Delete?"); agreed || !errors.Is(err, ErrNoTerminal) {
		t.Errorf("got %v, %v", agreed, err)
	}
}

func TestProgressIsPlainLinesOffATerminal(t *testing.T) {
	var out strings.Builder
	p := NewProgress(&out)
	p.Start("replay", 4000)
	p.began = time.Now().Add(-100 * time.Minute)
	p.Add(3000)
	p.show()
	p.Stop()
	p.show()
	if got := out.String(); !strings.HasPrefix(got, "replay: 75%  3,000 of 4,000  ") || !strings.HasSuffix(got, "/s  33m20s left\n") {
		t.Errorf("got %q", got)
	}
}
