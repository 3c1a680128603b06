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
// be written side by side.
type queue struct {
	limits config.Batch

	mu sync.Mutex
	// work wakes writers.
	work sync.Cond
	// awaitingRoom holds the signals of the pollers that have a cursor with no room.
	awaitingRoom map[wake.Signal]bool
	// ready lists the cursors with waiting records, longest waiting first.
	ready []*Cursor
	// bytes is the memory that the flows' records take, and holders counts the flows that have any.
	bytes, holders int
	linger         *time.Timer
	closed         bool
}

func newQueue(limits config.Batch) *queue {
	q := &queue{limits: limits, awaitingRoom: map[wake.Signal]bool{}}
	q.work.L = &q.mu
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
	if earlier := c.live[c.Start.Partition]; earlier != nil {
		q.stopLocked(earlier, nil)
	}
	if c.live == nil {
		c.live = map[int32]*Cursor{}
	}
	c.live[c.Start.Partition] = c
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
			q.ready = append(q.ready, c)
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
	if c.live[c.Start.Partition] == c {
		delete(c.live, c.Start.Partition)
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
		q.ready = slices.DeleteFunc(q.ready, func(other *Cursor) bool { return other == c })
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

// take waits for a batch. It returns nil once the queue is closed.
func (q *queue) take() *Batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.closed {
		if cursors := q.pick(); cursors != nil {
			q.work.Signal() // there may be more
			return q.cut(cursors)
		}
		q.work.Wait()
	}
	return nil
}

// pick chooses the partitions of the next batch. Those with no batch under way
// come first. Failing that, a well-filled batch may follow one that is being
// written, and be decoded meanwhile.
func (q *queue) pick() []*Cursor {
	for unfinished := range 2 {
		at := slices.IndexFunc(q.ready, func(c *Cursor) bool { return c.Unfinished == unfinished })
		if at < 0 {
			continue
		}
		first := q.ready[at]
		var cursors []*Cursor
		records, size := 0, 0
		for _, c := range q.ready[at:] {
			// With one previous batch for all its partitions, a batch waits for nothing else.
			if c.Unfinished == unfinished && c.last == first.last && c.Flow == first.Flow {
				cursors = append(cursors, c)
				records, size = records+len(c.waiting), size+c.waitingBytes
			}
		}
		if 2*records >= q.maxRecords(first) || 2*size >= int(q.limits.MaxBytes) || q.bytes >= q.capacity() {
			return cursors
		}
		if unfinished == 0 {
			wait := q.limits.Linger - time.Since(first.waitingSince)
			if wait <= 0 {
				return cursors
			}
			q.linger.Reset(wait)
		}
	}
	return nil
}

// cellBytes is what a typical column takes in a row, even where the record leaves it to its default.
const cellBytes = 12

// maxRecords keeps a batch's rows within its bytes too: the smallest record makes a whole row of a wide table.
func (q *queue) maxRecords(c *Cursor) int {
	return min(c.limit.limit(q.limits.MaxRecords), 1+int(q.limits.MaxBytes)/(1+cellBytes*c.Columns))
}

// cut takes waiting records from the cursors until the batch is full.
func (q *queue) cut(cursors []*Cursor) *Batch {
	b := &Batch{Flow: cursors[0].Flow, previous: cursors[0].last, began: time.Now(), marked: make(chan struct{}), done: make(chan struct{})}
	records, bytes := q.maxRecords(cursors[0]), int(q.limits.MaxBytes)
	for _, c := range cursors {
		n, size := 0, 0
		b.Records = slices.Grow(b.Records, min(len(c.waiting), records))
		for ; n < len(c.waiting) && n < records && size < bytes; n++ {
			size += payloadSize(c.waiting[n])
			// A control record only moves the position.
			if !c.waiting[n].Attrs.IsControl() {
				b.Records = append(b.Records, c.waiting[n])
			}
		}
		if n == 0 {
			break
		}
		records, bytes = records-n, bytes-size
		final := c.waiting[n-1]
		to := after(final)
		b.Cursors = append(b.Cursors, c)
		b.Advances = append(b.Advances, position.Advance{From: c.CheckpointAt(c.taken), To: to})
		b.reached = append(b.reached, final.Timestamp)
		c.taken, c.last = to, b
		c.Unfinished++
		q.consume(c, n, size)
	}
	return b
}

// finish ends a batch. A failure stops all of its cursors.
func (q *queue) finish(b *Batch, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i, c := range b.Cursors {
		c.Unfinished--
		if c.last == b {
			c.last = nil
		}
		if err != nil {
			q.stopLocked(c, err)
			continue
		}
		c.Stored, c.Reached = b.Advances[i].To, b.reached[i]
		c.notify(false)
		q.stopIfDrained(c)
	}
	if b.previous == nil || b.previous.err == nil { // or else the error is not this batch's own
		b.limit = b.limit.after(len(b.Records), time.Since(b.began), err)
	}
	b.DoneMarking()
	b.err, b.previous, b.Records = err, nil, nil
	close(b.done)
	q.signalRoom()
	q.work.Signal()
}
