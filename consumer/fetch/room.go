package fetch

import (
	"oncesink/config"
	"oncesink/internal/wake"
)

const (
	// leastCapacity is the queue's capacity unless batches are larger than the default.
	leastCapacity = 12 << 20
	// reserveBytes is the room beyond the capacity, for flows that are under their share while others fill the queue.
	reserveBytes = 32 << 20
)

// queueCapacity is the memory of the waiting records at which fetching waits: a full batch, with its records' overhead.
func queueCapacity(limits config.Batch) int { return max(leastCapacity, int(limits.MaxBytes)*3/2) }

func (q *queue) capacity() int { return queueCapacity(q.limits) }

// ceiling is the memory at which no flow has room.
func (q *queue) ceiling() int { return q.capacity() + reserveBytes }

// hasRoom reports whether a cursor may be given more records. If not, changed is sent when that may be different.
// A cursor on trial has none until what it was given is stored.
func (q *queue) hasRoom(c *Cursor, onTrial bool, changed wake.Signal) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	room := !q.fullFor(c.Flow)
	if onTrial && (len(c.waiting) > 0 || c.Unfinished > 0) {
		room = false
	}
	if !room {
		q.awaitingRoom[changed] = true
	}
	return room
}

// fullFor reports whether a flow has all that it may. One flow alone may fill the
// queue. Once it is full, only flows that hold less than an equal share have room.
func (q *queue) fullFor(flow *Flow) bool {
	return q.bytes >= q.ceiling() || q.bytes >= q.capacity() && flow.queuedBytes >= q.capacity()/q.holders
}

// headroom returns the bytes that the queue is below its ceiling.
func (q *queue) headroom() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.ceiling() - q.bytes
}

// charge adds to a flow's part of the queue, or with negative bytes takes from it.
func (q *queue) charge(flow *Flow, bytes int) {
	if flow.queuedBytes > 0 {
		q.holders--
	}
	flow.queuedBytes += bytes
	q.bytes += bytes
	if flow.queuedBytes > 0 {
		q.holders++
	}
	if bytes <= 0 {
		q.signalRoom()
	}
}

func (q *queue) signalRoom() {
	for changed := range q.awaitingRoom {
		changed.Send()
	}
	clear(q.awaitingRoom)
}
