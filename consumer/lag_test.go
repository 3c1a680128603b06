package consumer

import (
	"testing"
	"time"

	"oncesink/consumer/fetch"
	"oncesink/internal/position"
)

func TestLagInSecondsIsTheRecordsAgeWithinWhatWasSeenOfTheLog(t *testing.T) {
	now := time.Now()
	ago := func(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }
	// The log ended at 10 until between 63 and 60 seconds ago, and has grown since.
	outage := []logEnd{{10, ago(66)}, {10, ago(63)}, {15, ago(60)}, {18, ago(30)}, {20, ago(3)}}
	for name, c := range map[string]struct {
		sightings []logEnd
		position  int64
		timestamp time.Time
		records   int64
		seconds   int
	}{
		"caught up on old records":          {outage, 20, ago(9000), 0, 0},
		"a truthful timestamp":              {outage, 10, ago(62), 10, 62},
		"a timestamp from before the quiet": {outage, 10, ago(9000), 10, 63},
		"a timestamp in the future":         {outage, 10, ago(-9000), 10, 60},
		"nothing fetched":                   {outage, 10, time.Time{}, 10, 60},
		"a record with no timestamp":        {outage[2:], 10, time.UnixMilli(-1), 10, 60},
		"a backlog older than the member":   {outage[2:], 10, ago(9000), 10, 9000},
	} {
		var meter lagMeter
		for _, s := range c.sightings {
			meter.observe(c.position, s)
		}
		records, age := meter.measure(fetch.CursorState{Stored: position.Position{Offset: c.position}, Reached: c.timestamp}, now)
		if records != c.records || age != time.Duration(c.seconds)*time.Second {
			t.Errorf("%s: %d records and %s, want %d and %d s", name, records, age, c.records, c.seconds)
		}
	}
}
