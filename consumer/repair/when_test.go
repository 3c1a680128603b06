package repair

import (
	"strings"
	"testing"
	"time"
)

func TestParseTimeReadsEverySpellingOfOneTime(t *testing.T) {
	want := time.Date(2026, 3, 1, 9, 30, 0, 0, time.UTC)
	now := want.Add(48 * time.Hour)
	for _, text := range []string{
		"2026-03-01T09:30:00Z", "2026-03-01t09:30:00.000z", " 2026-03-01  09:30 ", "2026-03-01 09:30:00 UTC", "2026/03/01 09:30",
		"2026-03-01 10:30:00+01", "2026-03-01 04:30:00 -0500", "2026-03-01 04:30 -0500", "2026-03-01 10:30+01", "1 mar 2026 09:30",
		"March 1, 2026 9:30", "Sun, 01 Mar 2026 09:30:00 GMT", "Sun Mar  1 09:30:00 UTC 2026",
		"2d", "48H", "-48h", "1d24h", "2 days ago", "2880 minutes", "47 hours 60 min",
	} {
		if got, err := ParseTime(text, now); err != nil || !got.Equal(want) {
			t.Errorf("ParseTime(%q) = %s, %v", text, got, err)
		}
	}
}

func TestParseTimeRefusesWhatCouldBeTwoTimes(t *testing.T) {
	for text, want := range map[string]string{
		"03/01/2026": "either way round", "1.3.26 09:30": "either way round", "09:30": "which day", "Yesterday": "which day",
		"2026-03-01 09:30 CST": "abbreviation", "3M": "minutes or months",
		"": "write a time", "0": "write a time", "1767225600": "write a time", "2026-02-30": "write a time", "2 months": "write a time",
	} {
		if got, err := ParseTime(text, time.Now()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseTime(%q) = %s, %v", text, got, err)
		}
	}
}
