package fetch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/internal/wake"
)

// queue holds fetched records by partition, and cuts them into batches that can
// be written side by side. Its lock guards its flows, cursors and batches too.
type queue struct {
	limits config.Batch

	mu      sync.Mutex
	writers writers
	// work wakes take, and progress the batches that wait for their turn.
	work, progress sync.Cond
	// awaitingRoom holds the signals of the pollers that have a cursor with no room.
	awaitingRoom map[wake.Signal]bool
	// live has the cursors that have started and not stopped.
	live map[flowPartition]*Cursor
	// turns lists the flows with waiting records, longest without a batch first.
	turns []*Flow
	// bytes is the memory that the flows' records take, and holders counts the flows that have any.
	bytes, holders int
	linger         *time.Timer
	closed         bool
}

type flowPartition struct {
	flow      *Flow
	partition int32
}

func newQueue(limits config.Batch, postgres config.Postgres) *queue {
	q := &queue{limits: limits, writers: newWriters(postgres), awaitingRoom: map[wake.Signal]bool{}, live: map[flowPartition]*Cursor{}}
	q.work.L, q.progress.L = &q.mu, &q.mu
	q.linger = time.AfterFunc(time.Hour, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.work.Signal()
	})
	return q
}

// close makes take return from now on.
func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.linger.Stop()
	q.work.Broadcast()
}

// empty drops the records that are left in a closed queue, so that their flows can go into another.
func (q *queue) empty() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.turns) > 0 {
		c := q.turns[0].ready[0]
		q.consume(c, len(c.waiting), c.waitingBytes)
	}
}

// State returns a cursor's progress.
func (q *queue) State(c *Cursor) CursorState {
	q.mu.Lock()
	defer q.mu.Unlock()
	state := c.CursorState
	state.unread = len(c.waiting) > 0
	return state
}

// open makes a cursor its flow's only one on its partition.
func (q *queue) open(c *Cursor) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if c.Stopped {
		return
	}
	at := flowPartition{c.Flow, c.Start.Partition}
	if earlier := q.live[at]; earlier != nil {
		q.stopLocked(earlier, nil)
	}
	q.live[at] = c
	if c.Start.Offset >= c.End {
		q.stopLocked(c, nil)
	}
}

// nextFetch returns the position after all that a cursor has been given.
func (q *queue) nextFetch(c *Cursor) position.Position {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(c.waiting) == 0 {
		return c.taken
	}
	return after(c.waiting[len(c.waiting)-1])
}

// wants reports whether the cursor has a use for more records.
func (q *queue) wants(c *Cursor) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return !c.Stopped && !c.ended
}

// put adds a partition's next records. At the cursor's end, or with an error
// from the fetch, the cursor stops once what came before is stored.
func (q *queue) put(c *Cursor, records []*kgo.Record, logEnd int64, err error) {
	atEnd := len(records) > 0 && records[len(records)-1].Offset+1 >= c.End
	if atEnd {
		timestamp := records[len(records)-1].Timestamp
		records, err = slices.DeleteFunc(records, func(r *kgo.Record) bool { return r.Offset >= c.End }), nil
		if len(records) == 0 || records[len(records)-1].Offset+1 < c.End {
			records = append(records, gapRecord(c.End, timestamp))
		}
	}
	size := 0
	for _, r := range records {
		size += payloadSize(r)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	c.LogEnd = max(c.LogEnd, logEnd)
	q.add(c, records, size, atEnd, err)
}

// add is put under the lock, for records of the given payload that all lie below the cursor's end.
func (q *queue) add(c *Cursor, records []*kgo.Record, size int, atEnd bool, err error) {
	if c.Stopped || c.ended {
		return
	}
	if len(records) > 0 {
		if len(c.waiting) == 0 {
			c.waitingSince = time.Now()
			if len(c.ready) == 0 {
				q.turns = append(q.turns, c.Flow)
			}
			c.ready = append(c.ready, c)
			if c.Unfinished == 0 {
				c.Reached = records[0].Timestamp
			}
		}
		c.waiting = append(c.waiting, records...)
		c.waitingBytes += size
		q.charge(c.Flow, size+len(records)*recordOverhead)
		q.work.Signal()
	}
	c.ended, c.endedBy = atEnd || err != nil, err
	q.stopIfDrained(c)
}

func (q *queue) stopIfDrained(c *Cursor) {
	if c.ended && c.Unfinished == 0 && len(c.waiting) == 0 {
		q.stopLocked(c, c.endedBy)
	}
}

// Stop ends a cursor and drops its waiting records. Its unfinished batches go on.
func (q *queue) Stop(c *Cursor, cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopLocked(c, cause)
}

func (q *queue) stopLocked(c *Cursor, cause error) {
	if c.Stopped {
		return
	}
	c.Stopped, c.Cause = true, cause
	if at := (flowPartition{c.Flow, c.Start.Partition}); q.live[at] == c {
		delete(q.live, at)
	}
	q.consume(c, len(c.waiting), c.waitingBytes)
	c.notify(true)
}

// consume removes a cursor's first n waiting records, of the given payload.
func (q *queue) consume(c *Cursor, n, size int) {
	c.waiting = slices.Delete(c.waiting, 0, n)
	c.waitingBytes -= size
	q.charge(c.Flow, -size-n*recordOverhead)
	if len(c.waiting) == 0 {
		c.waiting = nil
		c.ready = slices.DeleteFunc(c.ready, func(other *Cursor) bool { return other == c })
	}
	if len(c.ready) == 0 {
		q.turns = slices.DeleteFunc(q.turns, func(other *Flow) bool { return other == c.Flow })
	}
}

// AwaitBatches waits for a stopped cursor's unfinished batches.
func (q *queue) AwaitBatches(ctx context.Context, c *Cursor) {
	q.mu.Lock()
	last := c.last
	q.mu.Unlock()
	if last != nil {
		select {
		case <-last.done:
		case <-ctx.Done():
		}
	}
}
