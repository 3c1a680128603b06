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
	if b.slot == aheadSlot {
		q.charge(b.Flow, b.bytes)
	}
	if at := slices.Index(q.turns, b.Flow); at >= 0 {
		q.turns = append(slices.Delete(q.turns, at, at+1), b.Flow)
	}
	q.writers.begin(b, func() { q.ranLong(b) })
	return b
}

// pick chooses the partitions of a flow's next batch, or says how long its records will yet linger.
//
// Those with no batch under way come first. Failing that, a half-filled batch may follow one that
// is being written, and be decoded meanwhile. With no writer free, a batch loses nothing by filling up.
func (q *queue) pick(flow *Flow, terms offer) (_ []*Cursor, dueIn time.Duration) {
	enoughRecords, enoughBytes := q.batchLimits(flow, terms.slot)
	if terms.writerFree {
		enoughRecords, enoughBytes = (enoughRecords+1)/2, (enoughBytes+1)/2
	}
	for unfinished := range 2 {
		at := slices.IndexFunc(flow.ready, func(c *Cursor) bool { return c.Unfinished == unfinished })
		if at < 0 {
			continue
		}
		first := flow.ready[at]
		var cursors []*Cursor
		records, bytes := 0, 0
		for _, c := range flow.ready[at:] {
			// With one previous batch for all its partitions, a batch waits for nothing else.
			if c.Unfinished == unfinished && c.last == first.last {
				cursors = append(cursors, c)
				records, bytes = records+len(c.waiting), bytes+c.waitingBytes
			}
		}
		if records >= enoughRecords || bytes >= enoughBytes || q.fullFor(flow) {
			return cursors, 0
		}
		if unfinished == 0 && terms.writerFree {
			if dueIn = q.limits.Linger - time.Since(first.waitingSince); dueIn <= 0 {
				return cursors, 0
			}
		}
	}
	return nil, dueIn
}

// batchLimits returns the most that a flow's batch may hold. Its rows must
// fit the bytes too: the smallest record makes a whole row of a wide table.
func (q *queue) batchLimits(flow *Flow, s slot) (records, bytes int) {
	records, bytes = q.limits.MaxRecords, int(q.limits.MaxBytes)
	if s == smallSlot {
		records, bytes = max(records/smallBatchRatio, 1), max(bytes/smallBatchRatio, 1)
		records = min(records, max(flow.extraRecords, leastExtraRecords))
	}
	return min(flow.limit.limit(records), 1+bytes/(1+cellBytes*flow.Columns)), bytes
}

// cut takes waiting records from the cursors until the batch is full.
func (q *queue) cut(cursors []*Cursor, s slot) *Batch {
	b := &Batch{Flow: cursors[0].Flow, queue: q, previous: cursors[0].last, slot: s, began: time.Now(), done: make(chan struct{})}
	records, bytes := q.batchLimits(b.Flow, s)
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
		b.Cursors = append(b.Cursors, c)
		b.Advances = append(b.Advances, position.Advance{From: c.CheckpointAt(c.taken), To: after(final)})
		b.reached = append(b.reached, final.Timestamp)
		b.bytes += size + n*recordOverhead
		c.taken, c.last = after(final), b
		c.Unfinished++
		q.consume(c, n, size)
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
		b.limit = b.limit.after(len(b.Records), time.Since(b.began), err)
	}
	b.err = err
	if wasAhead := q.writers.end(b); wasAhead != nil {
		q.charge(wasAhead.Flow, -wasAhead.bytes)
	}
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
