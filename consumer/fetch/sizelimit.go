package fetch

import (
	"errors"
	"time"
)

// leastPatience keeps a statement that was cancelled by hand from leaving batches small for good.
const leastPatience = time.Second

// TimeLimitError is the failure of a batch that a smaller one might have escaped.
type TimeLimitError struct{ Err error }

func (e TimeLimitError) Error() string { return e.Err.Error() }
func (e TimeLimitError) Unwrap() error { return e.Err }

// SizeLimit keeps a topic's batches small enough to finish. A slow trigger, or a
// long run of rejected rows, can make a full batch outlast its time limit, and
// the same batch tried again would do so for ever.
type SizeLimit struct {
	// records is 0 until a batch has timed out, and patience is how long that one ran.
	records  int
	patience time.Duration
}

// Limit returns the records that the next batch may have, given the most that any may.
func (c SizeLimit) Limit(most int) int {
	if c.records == 0 {
		return most
	}
	return min(most, c.records)
}

// After returns the limit that follows a batch. It rises only while twice the records would fit with time to spare.
func (c SizeLimit) After(records int, took time.Duration, err error) SizeLimit {
	switch {
	case errors.As(err, new(TimeLimitError)):
		return SizeLimit{records: c.Limit(max(records/8, 1)), patience: max(took, leastPatience)}
	case err == nil && took < c.patience/4:
		c.records = max(c.records, 2*records)
	}
	return c
}
