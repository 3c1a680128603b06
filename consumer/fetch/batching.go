package fetch

import (
	"slices"
	"time"

	"oncesink/internal/position"
)

const (
	// smallBatchRatio is how much smaller than a full batch an extra writer's is, at least.
	smallBatchRatio = 8
	// cellBytes is what a typical column takes in a row, even where the record leaves it to its default.
	cellBytes = 12
)

// take waits for a batch. It returns nil once the queue is closed.
func (q *queue) take() *Batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.closed {
		if b := q.next(); b != nil {
			return b
		}
		q.work.Wait()
	}
	return nil
}

// next begins a batch if one is due. Of the flows that have one, that with the fewest under way goes first.
func (q *queue) next() *Batch {
	var chosen []*Cursor
	var terms offer
	linger := q.limits.Linger
	for _, flow := range q.turns {
		o, ok := q.writers.offer(flow)
		if !ok || chosen != nil && o.running >= terms.running {
			continue
		}
		if cursors, dueIn := q.pick(flow, o); cursors != nil {
			chosen, terms = cursors, o
		} else if dueIn > 0 && dueIn <= linger {
			linger = dueIn
			q.linger.Reset(linger)
		}
	}
	if chosen == nil {
		return nil
	}
	b := q.cut(chosen, terms.slot)
	if at := slices.Index(q.turns, b.Flow); at >= 0 {
		q.turns = append(slices.Delete(q.turns, at, at+1), b.Flow)
	}
	q.writers.begin(b, func() { q.ranLong(b) })
	return b
}

// pick chooses the partitions of a flow's next batch, or says how long its records will yet linger.
//
// Those with no batch under way come first. Failing that, a half-filled batch may follow one that
// is being written, and be decoded meanwhile.
func (q *queue) pick(flow *Flow, terms offer) (_ []*Cursor, dueIn time.Duration) {
	enough := q.limitFor(flow, terms.slot)
	enough.records, enough.bytes = (enough.records+1)/2, (enough.bytes+1)/2
	for unfinished := range 2 {
		at := slices.IndexFunc(flow.ready, func(c *Cursor) bool { return c.Unfinished == unfinished })
		if at < 0 {
			continue
		}
		first := flow.ready[at]
		var cursors []*Cursor
		var size batchSize
		for _, c := range flow.ready[at:] {
			// With one previous batch for all its partitions, a batch waits for nothing else.
			if c.Unfinished == unfinished && c.last == first.last {
				cursors = append(cursors, c)
				size = batchSize{size.records + len(c.waiting), size.bytes + c.waitingBytes}
			}
		}
		if enough.reachedBy(size) || q.fullFor(flow) {
			return cursors, 0
		}
		if unfinished == 0 {
			if dueIn = q.limits.Linger - time.Since(first.waitingSince); dueIn <= 0 {
				return cursors, 0
			}
		}
	}
	return nil, dueIn
}

// batchSize measures records: their number and their payload.
type batchSize struct{ records, bytes int }

// batchLimit is the most that a batch may hold, by each measure.
type batchLimit batchSize

func (l batchLimit) reachedBy(s batchSize) bool {
	return s.records >= l.records || s.bytes >= l.bytes
}

// limitFor returns the limit of a flow's batch in a slot.
func (q *queue) limitFor(flow *Flow, s slot) batchLimit {
	l := batchLimit{q.limits.MaxRecords, int(q.limits.MaxBytes)}
	if s == smallSlot {
		l.records = min(max(l.records/smallBatchRatio, 1), max(flow.extraRecords, leastExtraRecords))
		l.bytes = max(l.bytes/smallBatchRatio, 1)
	}
	// Its rows must fit the bytes too: the smallest record makes a whole row of a wide table.
	l.records = min(flow.limit.Limit(l.records), 1+l.bytes/(1+cellBytes*flow.Columns))
	return l
}

// cut takes waiting records from the cursors until the batch is full.
func (q *queue) cut(cursors []*Cursor, s slot) *Batch {
	b := &Batch{Flow: cursors[0].Flow, queue: q, previous: cursors[0].last, slot: s, began: time.Now(), done: make(chan struct{})}
	limit := q.limitFor(b.Flow, s)
	var size batchSize
	for _, c := range cursors {
		n, before := 0, size
		b.Records = slices.Grow(b.Records, min(len(c.waiting), limit.records-size.records))
		for ; n < len(c.waiting) && !limit.reachedBy(size); n++ {
			size = batchSize{size.records + 1, size.bytes + payloadSize(c.waiting[n])}
			// A control record only moves the position.
			if !c.waiting[n].Attrs.IsControl() {
				b.Records = append(b.Records, c.waiting[n])
			}
		}
		if n == 0 {
			break
		}
		final := c.waiting[n-1]
		b.Cursors = append(b.Cursors, c)
		b.Advances = append(b.Advances, position.Advance{From: c.CheckpointAt(c.taken), To: after(final)})
		b.reached = append(b.reached, final.Timestamp)
		c.taken, c.last = after(final), b
		c.Unfinished++
		q.consume(c, n, size.bytes-before.bytes)
	}
	return b
}

// ranLong shows a batch's flow to be slow, which may free a writer for the others.
func (q *queue) ranLong(b *Batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if b.stage != finished {
		b.ranLong, b.pace = true, slow
		q.advance()
	}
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
	if b.previousErr() == nil { // or else the error is not this batch's own
		b.limit = b.limit.After(len(b.Records), time.Since(b.began), err)
	}
	b.err = err
	q.writers.end(b)
	b.previous, b.Records = nil, nil
	close(b.done)
	q.signalRoom()
	q.advance()
}

// advance lets every batch go on that now can, begun or not.
func (q *queue) advance() {
	q.writers.grant()
	q.progress.Broadcast()
	q.work.Signal()
}
