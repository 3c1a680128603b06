package fetch

import (
	"context"
	"testing"
	"time"
)

func TestBatchesShrinkToFitTheirTimeAndGrowBack(t *testing.T) {
	const most = 10_000
	var c SizeLimit
	run := func(perRecord time.Duration) (timeouts int) {
		for range 30 {
			records := c.Limit(most)
			took, err := time.Duration(records)*perRecord, error(nil)
			if took > time.Minute {
				took, err, timeouts = time.Minute, TimeLimitError{context.DeadlineExceeded}, timeouts+1
			}
			c = c.After(records, took, err)
		}
		return timeouts
	}
	if timeouts := run(100 * time.Millisecond); timeouts != 2 || c.Limit(most) < 100 {
		t.Errorf("slow rows: %d timeouts, then batches of %d", timeouts, c.Limit(most))
	}
	if run(time.Hour); c.Limit(most) != 1 {
		t.Errorf("a frozen server: batches of %d", c.Limit(most))
	}
	if run(time.Microsecond); c.After(most, time.Minute, context.DeadlineExceeded).Limit(most) != most {
		t.Errorf("quick rows: batches of %d", c.Limit(most))
	}
}
