package consumer

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/hold"
	"oncesink/internal/position"
)

// topic holds the partitions of one topic that the member owns.
type topic struct {
	member *member
	name   string
	routes []*route.Route
	// claiming is held from reading the checkpoints until they are claimed.
	claiming sync.Mutex

	mu    sync.Mutex
	owned map[int32]*partition
	// readings share out the routes. There is one, unless a table is held or far behind.
	readings []*reading
	// log is the latest word from the brokers.
	log fetch.Log
	// deleted has the last word on earlier topics of this name, until their losses are stored.
	deleted []fetch.Log
}

func newTopic(m *member, name string) *topic {
	t := &topic{member: m, name: name, routes: m.Of(name), owned: map[int32]*partition{}}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.regroup(nil, everyTable(t.routes))
	return t
}

// everyTable returns the positions of all the routes.
func everyTable(routes []*route.Route) []int {
	tables := make([]int, len(routes))
	for i := range tables {
		tables[i] = i
	}
	return tables
}

func (t *topic) add(ids []int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		if t.owned[id] == nil {
			t.owned[id] = &partition{id: id, pipeline: t.member.pipeline, tables: make([]tablePosition, len(t.routes))}
			for _, r := range t.readings {
				r.tracks[id] = &track{partition: t.owned[id]}
				r.wake.Send()
			}
		}
	}
}

// release stops reading the partitions and returns their cursors. Their positions can still be committed.
func (t *topic) release(ids []int32) (cursors []*fetch.Cursor) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		if p := t.owned[id]; p != nil {
			p.released = true
			cursors = append(cursors, p.stop(nil)...)
		}
	}
	return cursors
}

func (t *topic) remove(ids []int32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		delete(t.owned, id)
		for _, r := range t.readings {
			delete(r.tracks, id)
			r.wake.Send()
		}
	}
}

func (t *topic) ownsAny() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.owned) > 0
}

// each visits the owned partitions under the lock.
func (t *topic) each(visit func(*partition)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.owned {
		visit(p)
	}
}

// refreshLog asks the brokers about the topic, and stops the cursors that have another id for it.
func (t *topic) refreshLog(ctx context.Context) (fetch.Log, error) {
	m := t.member
	log, err := fetch.ReadLog(ctx, m.client, t.name)
	if err != nil {
		return log, err
	}
	m.sawTopic(t.name, log.ID)
	t.mu.Lock()
	defer t.mu.Unlock()
	// During an upgrade, some brokers give the id and others do not.
	log.ID = cmp.Or(log.ID, t.log.ID)
	var cause error
	if fetch.Recreated(t.log.ID, log.ID) {
		t.noteDeleted()
		cause = hold.Blame(hold.Kafka, fetch.ErrTopicRecreated)
	}
	t.log = log
	for _, p := range t.owned {
		if p.stream.BrokerID != log.ID {
			p.stop(cause)
		}
	}
	return log, nil
}

func (t *topic) leaderless() error {
	return hold.Blame(hold.Kafka, fmt.Errorf("topic %s: %w", t.name, fetch.ErrNoLeader))
}

// uncommitted is a checkpoint that Kafka does not have yet.
type uncommitted struct {
	position.Checkpoint
	topic     *topic
	stream    position.Stream
	partition *partition
}

func (t *topic) uncommitted() (pending []uncommitted) {
	t.each(func(p *partition) {
		if checkpoint := p.checkpoint(); p.claimed() && p.stream.BrokerID == t.log.ID && checkpoint != p.inKafka {
			pending = append(pending, uncommitted{checkpoint, t, p.stream, p})
		}
	})
	return pending
}

func (u uncommitted) done() {
	u.topic.mu.Lock()
	defer u.topic.mu.Unlock()
	u.partition.inKafka = u.Checkpoint
}
