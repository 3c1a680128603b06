package consumer

import (
	"time"

	"oncesink/sink"
)

// leastPatience keeps a statement that was cancelled by hand from leaving batches small for good.
const leastPatience = time.Second

// ceiling keeps a topic's batches small enough to finish. A slow trigger, or a
// long run of rejected rows, can make a full batch outlast its time limit, and
// the same batch tried again would do so for ever.
type ceiling struct {
	// records is 0 until a batch has timed out, and patience is how long that one ran.
	records  int
	patience time.Duration
}

// limit returns the records that the next batch may have, given the most that any may.
func (c ceiling) limit(most int) int {
	if c.records == 0 {
		return most
	}
	return min(most, c.records)
}

// after returns the ceiling that follows a batch. It rises only while twice the records would fit with time to spare.
func (c ceiling) after(records int, took time.Duration, err error) ceiling {
	switch {
	case sink.TimedOut(err):
		return ceiling{records: c.limit(max(records/8, 1)), patience: max(took, leastPatience)}
	case err == nil && took < c.patience/4:
		c.records = max(c.records, 2*records)
	}
	return c
}
