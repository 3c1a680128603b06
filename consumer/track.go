package consumer

import (
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/consumer/fetch"
	"oncesink/internal/position"
	"oncesink/internal/retry"
)

// partitionState is where a partition is in the one way of recovering:
//
//	resuming → fetching → settling → waiting → resuming
//
// A partition that has failed goes from resuming to recovering, and to fetching only once it has shown that it works.
type partitionState int

const (
	// resuming needs its position found and a new cursor.
	resuming partitionState = iota
	// fetching has a live cursor.
	fetching
	// recovering has a live cursor after a failure, and stays held until it has moved or has nothing to read.
	recovering
	// settling has no live cursor, but batches under way that may yet move its checkpoints.
	settling
	// waiting sits out the pause after a failure.
	waiting
)

// track is a partition in one reading. Its fields are guarded by the topic's lock.
type track struct {
	*partition
	// cursor is the live one, or nil.
	cursor    *fetch.Cursor
	resumedAt time.Time

	// failures counts those in a row. failure is why the partition is held, from the second on.
	failures int
	failure  error
	pauses   backoff.BackOff
	retryAt  time.Time

	// truncatedAt is where the log of truncatedIn diverged from what was read, until that is dealt with.
	truncatedAt int64
	truncatedIn position.Stream
}

// state names the track's state, given the tables of its reading.
func (k *track) state(tables []int) partitionState {
	if k.cursor != nil && k.failures == 0 {
		return fetching
	}
	if k.cursor != nil {
		return recovering
	}
	for _, table := range tables {
		if k.progressOf(table).Unfinished > 0 {
			return settling
		}
	}
	if time.Now().Before(k.retryAt) {
		return waiting
	}
	return resuming
}

func (k *track) begin(cursor *fetch.Cursor) {
	k.cursor, k.resumedAt, k.truncatedIn = cursor, time.Now(), position.Stream{}
}

// recoveredAfter is how long a cursor with nothing to read must last to end a hold. A fetch that is refused has come back by then.
const recoveredAfter = 2 * fetch.FetchWait

// observe takes note of a cursor that has recovered or stopped. It returns why it stopped, if that is news.
func (k *track) observe(logEnd int64) (interrupted error) {
	if k.cursor == nil {
		return nil
	}
	state := k.pipeline.State(k.cursor)
	atEnd := !state.Stopped && state.Idle() && state.Stored.Offset >= logEnd
	if atEnd && time.Since(k.resumedAt) >= recoveredAfter || state.Stored != k.cursor.Start.Position {
		k.failures, k.failure = 0, nil
	}
	if !state.Stopped {
		return nil
	}
	if loss, ok := errors.AsType[*kgo.ErrDataLoss](state.Cause); ok {
		k.truncatedAt, k.truncatedIn = loss.ResetTo, k.cursor.Stream
	}
	if k.failures == 0 {
		interrupted = state.Cause
	}
	if k.cursor = nil; state.Cause != nil {
		k.fail(state.Cause)
	}
	return interrupted
}

// fail holds the partition, for twice as long each time. The first retry is
// immediate and quiet: most failures, such as a connection that was closed or a
// position that was reset, are over by then.
func (k *track) fail(err error) {
	if k.failures == 0 {
		k.pauses = retry.Pauses()
	} else {
		k.failure, k.retryAt = err, time.Now().Add(k.pauses.NextBackOff())
	}
	k.failures++
}

// truncation returns where a fetch found the stream's log to have diverged.
func (k *track) truncation(stream position.Stream) int64 {
	if k.truncatedIn != stream {
		return notTruncated
	}
	return k.truncatedAt
}
