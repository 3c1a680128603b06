// Package retry repeats work that fails for a while.
package retry

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// The pauses between attempts double from FirstPause up to LongestPause.
const (
	FirstPause   = 100 * time.Millisecond
	LongestPause = 3 * time.Second
)

// Pauses returns the pauses for one run of failures.
func Pauses() backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: FirstPause, Multiplier: 2, MaxInterval: LongestPause}
}

// Policy says which failures are waited out, and for how long.
type Policy struct {
	// Passing reports whether a failure can end by itself.
	Passing func(error) bool
	// Patience is how long attempts may fail without getting any work done.
	Patience time.Duration
	// Failed, unless it is nil, hears of the first failure of each such spell.
	Failed func(error)
}

// Do repeats attempt until it succeeds, the policy gives up, or ctx ends.
// An attempt that fails reports whether it got some of the work done first.
func (p Policy) Do(ctx context.Context, attempt func(context.Context) (moved bool, err error)) error {
	pauses := Pauses()
	var since time.Time
	_, err := backoff.Retry(ctx, func() (none struct{}, _ error) {
		moved, err := attempt(ctx)
		switch {
		case err == nil:
		case ctx.Err() != nil:
			err = backoff.Permanent(ctx.Err())
		case !p.Passing(err):
			err = backoff.Permanent(err)
		case moved || since.IsZero():
			since = time.Now()
			pauses.Reset()
			if p.Failed != nil {
				p.Failed(err)
			}
		case time.Since(since) > p.Patience:
			err = backoff.Permanent(fmt.Errorf("gave up after %s: %w", p.Patience, err))
		}
		return none, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0))
	return err
}

// Step is Do for work that is done whole or not at all.
func (p Policy) Step(ctx context.Context, step func(context.Context) error) error {
	return p.Do(ctx, func(ctx context.Context) (bool, error) { return false, step(ctx) })
}
