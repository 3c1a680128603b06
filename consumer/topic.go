package consumer

import (
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/cenkalti/backoff/v5"

	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/position"
	"oncesink/internal/retry"
	"oncesink/internal/wake"
)

// topic holds the partitions of one topic that the member owns.
type topic struct {
	member *member
	name   string
	routes []*route.Route
	// wake is sent when a partition needs a cursor.
	wake wake.Signal
	// deleted is the last word on an earlier topic of this name, until its losses are stored. Only run uses it.
	deleted *fetch.Log

	mu    sync.Mutex
	flow  *fetch.Flow
	owned map[int32]*partition
	// log is the latest word from the brokers.
	log fetch.Log
}

// partition is one spell of ownership. Its fields are guarded by the topic's lock.
type partition struct {
	id int32
	// cursor is nil until the partition is first resolved.
	cursor *fetch.Cursor
	// released is set when the group has asked for the partition back.
	released bool
	// inKafka is the checkpoint that was last committed.
	inKafka position.Checkpoint
	// failure is why the partition is held, until it moves again.
	failure error
	// failed is the cursor whose stop has been noted.
	failed   *fetch.Cursor
	failures int
	pauses   backoff.BackOff
	retryAt  time.Time
	// resumedAt is when the cursor was made.
	resumedAt time.Time
	// truncatedAt is where Kafka's log diverged from what was read, until that is dealt with.
	truncatedAt int64
	lag         lagMeter
}

func newTopic(m *member, name string) *topic {
	return &topic{member: m, name: name, routes: m.Of(name), wake: wake.NewSignal(), owned: map[int32]*partition{}}
}

func (t *topic) add(ids []int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		if t.owned[id] == nil {
			t.owned[id] = &partition{id: id, truncatedAt: notTruncated}
		}
	}
	t.wake.Send()
}

// release stops reading the partitions and returns their cursors. Their positions can still be committed.
func (t *topic) release(ids []int32) (cursors []*fetch.Cursor) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		if p := t.owned[id]; p != nil {
			if p.released = true; p.cursor != nil {
				t.member.pipeline.Stop(p.cursor, nil)
				cursors = append(cursors, p.cursor)
			}
		}
	}
	return cursors
}

func (t *topic) remove(ids []int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		delete(t.owned, id)
	}
	t.wake.Send()
}

func (t *topic) ownsAny() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.owned) > 0
}

// each visits the owned partitions under the lock. One with no cursor yet counts as stopped.
func (t *topic) each(visit func(*partition, fetch.CursorState)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.owned {
		state := fetch.CursorState{Stopped: true}
		if p.cursor != nil {
			state = t.member.pipeline.State(p.cursor)
		}
		visit(p, state)
	}
}

// uncommitted is a checkpoint that Kafka does not have yet.
type uncommitted struct {
	position.Checkpoint
	topic     *topic
	stream    position.Stream
	partition *partition
}

func (t *topic) uncommitted() (pending []uncommitted) {
	t.each(func(p *partition, state fetch.CursorState) {
		if p.cursor == nil || p.cursor.Stream.BrokerID != t.log.ID {
			return
		}
		if checkpoint := p.cursor.CheckpointAt(state.Stored); checkpoint != p.inKafka {
			pending = append(pending, uncommitted{checkpoint, t, p.cursor.Stream, p})
		}
	})
	return pending
}

func (u uncommitted) done() {
	u.topic.mu.Lock()
	defer u.topic.mu.Unlock()
	u.partition.inKafka = u.Checkpoint
}

// fail holds the partition, for twice as long each time. The first retry is
// immediate and quiet: most failures, such as a connection that was closed or a
// position that was reset, are over by then.
func (p *partition) fail(err error) {
	if loss, ok := errors.AsType[*kgo.ErrDataLoss](err); ok {
		p.truncatedAt = min(p.truncatedAt, loss.ResetTo)
	}
	if p.failures == 0 {
		p.pauses = retry.Pauses()
	} else {
		p.failure = err
		p.retryAt = time.Now().Add(p.pauses.NextBackOff())
	}
	p.failures++
}
