package consumer

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/sink"
)

func TestOnlyWorkThatOutlivesEveryTimeoutIsWedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Consumer{cfg: &config.Config{Postgres: config.Postgres{Timeout: time.Minute}}, db: new(sink.DB)}
		loop, batch, finished := c.newTask("a loop", 1), c.newTask("a batch", 1), c.newTask("finished work", 1)
		batch.begin()
		finished.begin()
		finished.end()
		for range c.wedgedAfter(1) / time.Minute {
			loop.begin()
			time.Sleep(time.Minute)
			if err := c.Healthy(); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(time.Second)
		if err := c.Healthy(); err == nil || !strings.Contains(err.Error(), "a batch") || strings.Contains(err.Error(), "\n") {
			t.Fatalf("got %v, want only the batch to be wedged", err)
		}
		batch.end()
		if err := c.Healthy(); err != nil {
			t.Fatal(err)
		}
	})
}

func TestLagInSecondsIsTheRecordsAgeWithinWhatWasSeenOfTheLog(t *testing.T) {
	now := time.Now()
	ago := func(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }
	// The log ended at 10 until between 63 and 60 seconds ago, and has grown since.
	outage := []sighting{{10, ago(66)}, {10, ago(63)}, {15, ago(60)}, {18, ago(30)}, {20, ago(3)}}
	for name, c := range map[string]struct {
		sightings []sighting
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
		records, age := meter.measure(cursorState{stored: position.Position{Offset: c.position}, reached: c.timestamp}, now)
		if records != c.records || age != time.Duration(c.seconds)*time.Second {
			t.Errorf("%s: %d records and %s, want %d and %d s", name, records, age, c.records, c.seconds)
		}
	}
}
