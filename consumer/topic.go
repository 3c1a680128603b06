package consumer

import (
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/position"
)

// topic holds the partitions of one topic that the member owns.
type topic struct {
	member *member
	name   string
	routes []*route
	// wake is sent when a partition needs a cursor.
	wake signal
	// deleted is the last word on an earlier topic of this name, until its losses are stored. Only run uses it.
	deleted *topicLog

	mu    sync.Mutex
	owned map[int32]*partition
	// log is the latest word from the brokers.
	log topicLog
}

// partition is one spell of ownership. Its fields are guarded by the topic's lock.
type partition struct {
	id int32
	// cursor is nil until the partition is first resolved.
	cursor *cursor
	// released is set when the group has asked for the partition back.
	released bool
	// inKafka is the checkpoint that was last committed.
	inKafka position.Checkpoint
	// failure is why the partition is held, until it moves again.
	failure error
	// failed is the cursor whose stop has been noted.
	failed   *cursor
	failures int
	retryAt  time.Time
	// resumedAt is when the cursor was made.
	resumedAt time.Time
	// truncatedAt is where Kafka's log diverged from what was read, until that is dealt with.
	truncatedAt int64
	lag         lagMeter
}

func newTopic(m *member, name string) *topic {
	return &topic{member: m, name: name, routes: m.routesOf(name), wake: newSignal(), owned: map[int32]*partition{}}
}

func (t *topic) add(ids []int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		if t.owned[id] == nil {
			t.owned[id] = &partition{id: id, truncatedAt: notTruncated}
		}
	}
	t.wake.send()
}

// release stops reading the partitions and returns their cursors. Their positions can still be committed.
func (t *topic) release(ids []int32) (cursors []*cursor) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		if p := t.owned[id]; p != nil {
			if p.released = true; p.cursor != nil {
				t.member.pipeline.stop(p.cursor, nil)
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
	t.wake.send()
}

func (t *topic) ownsAny() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.owned) > 0
}

// each visits the owned partitions under the lock. One with no cursor yet counts as stopped.
func (t *topic) each(visit func(*partition, cursorState)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.owned {
		state := cursorState{stopped: true}
		if p.cursor != nil {
			state = t.member.pipeline.state(p.cursor)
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
	t.each(func(p *partition, state cursorState) {
		if p.cursor == nil || p.cursor.stream.BrokerID != t.log.id {
			return
		}
		if checkpoint := p.cursor.checkpointAt(state.stored); checkpoint != p.inKafka {
			pending = append(pending, uncommitted{checkpoint, t, p.cursor.stream, p})
		}
	})
	return pending
}

func (u uncommitted) done() {
	u.topic.mu.Lock()
	defer u.topic.mu.Unlock()
	u.partition.inKafka = u.Checkpoint
}

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 3 * time.Second
)

// fail holds the partition, for twice as long each time. The first retry is
// immediate and quiet: most failures, such as a connection that was closed or a
// position that was reset, are over by then.
func (p *partition) fail(err error) {
	if loss, ok := errors.AsType[*kgo.ErrDataLoss](err); ok {
		p.truncatedAt = min(p.truncatedAt, loss.ResetTo)
	}
	if p.failures > 0 {
		p.failure = err
		p.retryAt = time.Now().Add(min(firstRetry<<min(p.failures-1, 10), lastRetry))
	}
	p.failures++
}
