package route

import (
	"context"
	"testing"
	"time"

	"oncesink/consumer/fetch"
	"oncesink/internal/hold"
)

func TestOnlyATimeoutOfPostgresShrinksBatches(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		want int
	}{
		"postgres": {context.DeadlineExceeded, 100},
		"registry": {hold.Blame(hold.Registry, context.DeadlineExceeded), 800},
		"kafka":    {hold.Blame(hold.Kafka, context.DeadlineExceeded), 800},
	} {
		if got := new(fetch.SizeLimit).After(800, time.Minute, BlamePostgres(c.err)).Limit(800); got != c.want {
			t.Errorf("%s: the next batch may have %d records, want %d", name, got, c.want)
		}
	}
}
