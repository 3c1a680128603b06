package fetch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/hold"
	"oncesink/internal/wake"
)

// idleClientFor outlasts the pause between two tries of a held flow, so that they share connections.
const idleClientFor = 10 * time.Second

// poller reads its cursors' partitions into the queue. Its client is in no
// group, so partitions start and stop without waiting for a rebalance.
type poller struct {
	fetcher *fetcher
	queue   *queue
	lane    *lane
	client  *kgo.Client
	budget  *fetchBudget
	// wake is sent when there is a new cursor, or room for one that had none.
	wake wake.Signal

	// claims has each partition's newest cursor, and pending those that run has yet to see. The fetcher's lock guards both.
	claims  map[TopicPartition]*Cursor
	pending []*Cursor

	// Only run uses the rest. Between two polls it brings the client in line with
	// assigned, so whatever a poll returns belongs to the cursor that is listed there.
	assigned map[TopicPartition]*assignment
	topicIDs map[string][16]byte
	// mixed is set while the cursors are of more than one flow.
	mixed bool
	// blockedSince is when the poller began to wait for room, or zero while it polls.
	blockedSince time.Time
}

// assignment is a cursor on a client.
type assignment struct {
	*Cursor
	// full is set while the queue has no room for the cursor, and paused while the client leaves it out.
	full, paused bool
	// lastFull is when it last had no room, or else when it came.
	lastFull time.Time
}

func newPoller(f *fetcher, l *lane) (p *poller, err error) {
	p = &poller{
		fetcher: f, queue: f.queue, lane: l, budget: f.memory.newBudget(l == retryLane), wake: wake.NewSignal(),
		claims: map[TopicPartition]*Cursor{}, assigned: map[TopicPartition]*assignment{}, topicIDs: map[string][16]byte{},
	}
	order := newTopicOrder()
	p.client, err = kgo.NewClient(slices.Concat(f.connection, p.budget.options(), []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(),
		// Without a session, each fetch starts at the next partition. With one, the order is the
		// broker's, which may drain a partition at a time and leave one writer with all the work.
		kgo.DisableFetchSessions(),
		kgo.ConsumePreferringLagFn(order.arrange),
		kgo.WithHooks(order),
		// A position outside the log must come back as an error, to be reported.
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(l.fetchWait),
		kgo.MetadataMinAge(250 * time.Millisecond),
	})...)
	return p, err
}

// run fetches until ctx ends, or the poller has had no cursor for a while.
func (p *poller) run(ctx context.Context) {
	p.budget.open(p.client)
	defer p.budget.close()
	gaps := &gapProber{fetcher: p.fetcher, leaders: p.client, lastRound: time.Now()}
	defer gaps.wait()
	turn := p.fetcher.watchdog.NewTask("the fetch loop", 0)
	defer turn.End()
	lastUsed, lastFetched := time.Now(), time.Now()
	for ctx.Err() == nil {
		turn.Begin()
		p.budget.heartbeat()
		p.reassign(p.fetcher.takePending(p))
		if len(p.assigned) > 0 {
			lastUsed = time.Now()
		} else if time.Since(lastUsed) >= idleClientFor && p.fetcher.retire(p) {
			return
		}
		if wait := p.throttle(); wait > 0 {
			p.sleep(ctx, wait)
			lastFetched = time.Now()
			continue
		}
		if p.poll(ctx) {
			lastFetched = time.Now()
		}
		if gaps.due(lastFetched) {
			gaps.start(ctx, p.unpaused())
		}
	}
}

// reassign takes the cursors that have ended or belong in another lane off the client, and puts the pending ones on.
func (p *poller) reassign(pending []*Cursor) {
	remove := map[string][]int32{}
	drop := func(at TopicPartition) {
		if a := p.assigned[at]; a != nil {
			remove[at.Topic] = append(remove[at.Topic], at.Partition)
			p.unassign(a)
		}
	}
	for at, a := range p.assigned {
		if !p.queue.wants(a.Cursor) {
			drop(at)
		} else if next := p.lane.next(a, p.queue.State(a.Cursor)); next != p.lane {
			drop(at)
			p.fetcher.move(a.Cursor, next)
		}
	}
	add := map[string]map[int32]kgo.Offset{}
	for _, c := range pending {
		if !p.queue.wants(c) {
			p.fetcher.unclaim(p, c)
			continue
		}
		at := c.partition()
		drop(at)
		if id, known := p.topicIDs[at.Topic]; known && id != c.Stream.BrokerID {
			p.forget(at.Topic)
			delete(add, at.Topic)
		}
		p.assigned[at], p.topicIDs[at.Topic] = &assignment{Cursor: c, lastFull: time.Now()}, c.Stream.BrokerID
		if add[at.Topic] == nil {
			add[at.Topic] = map[int32]kgo.Offset{}
		}
		next := p.queue.nextFetch(c)
		add[at.Topic][at.Partition] = kgo.NewOffset().At(next.Offset).WithEpoch(next.Epoch)
	}
	if len(remove) > 0 {
		p.budget.discard(func() { p.client.RemoveConsumePartitions(remove) })
	}
	if len(add) > 0 {
		p.client.AddConsumePartitions(add)
	}
	if len(remove)+len(add) > 0 {
		p.mixed = p.countFlows() > 1
	}
}

func (p *poller) countFlows() int {
	flows := map[*Flow]bool{}
	for _, a := range p.assigned {
		flows[a.Flow] = true
	}
	return len(flows)
}

func (p *poller) unassign(a *assignment) {
	at := a.partition()
	if a.paused { // a pause outlives its partition's removal
		p.client.ResumeFetchPartitions(map[string][]int32{at.Topic: {at.Partition}})
	}
	delete(p.assigned, at)
	p.fetcher.unclaim(p, a.Cursor)
}

// throttle keeps records from the cursors that have no room. It returns how long to wait, or 0 to poll.
//
// Waiting costs nothing, while a pause throws away what the client has fetched
// ahead. So a cursor is paused only once it has kept others waiting.
func (p *poller) throttle() time.Duration {
	var blocking []*assignment
	resume, hungry := map[string][]int32{}, false
	for at, a := range p.assigned {
		a.full = !p.queue.hasRoom(a.Cursor, p.lane == retryLane, p.wake)
		if a.full {
			a.lastFull = time.Now()
		}
		hungry = hungry || !a.full
		switch {
		case a.full && !a.paused:
			blocking = append(blocking, a)
		case !a.full && a.paused:
			a.paused = false
			resume[at.Topic] = append(resume[at.Topic], at.Partition)
		}
	}
	if len(resume) > 0 {
		p.client.ResumeFetchPartitions(resume)
	}
	if len(blocking) > 0 && p.blockedSince.IsZero() {
		p.blockedSince = time.Now()
	}
	if !hungry {
		return quietFor
	}
	if len(blocking) > 0 {
		if left := p.lane.patience - time.Since(p.blockedSince); left > 0 {
			return left
		}
		p.pause(blocking)
	}
	p.blockedSince = time.Time{}
	return 0
}

func (p *poller) pause(assignments []*assignment) {
	partitions := map[string][]int32{}
	for _, a := range assignments {
		a.paused = true
		partitions[a.Stream.Topic] = append(partitions[a.Stream.Topic], a.Start.Partition)
	}
	p.client.PauseFetchPartitions(partitions)
	if p.lane == steadyLane {
		p.wake.Send() // they now belong in another lane
	}
}

func (p *poller) unpaused() (cursors []*Cursor) {
	for _, a := range p.assigned {
		if !a.paused {
			cursors = append(cursors, a.Cursor)
		}
	}
	return cursors
}

// sleep waits for d, or until the poller is woken.
func (p *poller) sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-p.wake:
	case <-time.After(d):
	}
}

// poll hands the queue what the client has or next gets, and reports whether there was any.
func (p *poller) poll(ctx context.Context) (fetched bool) {
	ctx, cancel := context.WithCancel(ctx)
	var waker sync.WaitGroup
	waker.Go(func() {
		defer cancel()
		p.sleep(ctx, quietFor)
	})
	began := time.Now()
	fetches := p.client.PollFetches(ctx)
	cancel()
	waker.Wait() // or it might take a signal that is meant for the next poll
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for _, partition := range topic.Partitions {
				fetched = fetched || len(partition.Records) > 0
				p.deliver(topic, partition)
			}
		}
	}
	p.budget.polled(began)
	return fetched
}

func (p *poller) deliver(topic kgo.FetchTopic, fetched kgo.FetchPartition) {
	a := p.assigned[TopicPartition{topic.Topic, fetched.Partition}]
	switch {
	case topic.Topic == "" && errors.Is(fetched.Err, context.Canceled):
		// The poll was cut short.
	case fetched.Partition < 0:
		// The error is a whole topic's or, with no topic named, the client's.
		for at, a := range p.assigned {
			if topic.Topic == "" || topic.Topic == at.Topic {
				p.queue.put(a.Cursor, nil, 0, explainFetch(fetched.Err))
			}
		}
	case a == nil:
	case errors.Is(fetched.Err, errOverBudget):
		// The client asks again.
	case errors.Is(fetched.Err, kerr.UnknownTopicID), Recreated(a.Stream.BrokerID, topic.TopicID):
		p.forget(topic.Topic)
	default:
		if p.mixed {
			detachUncompressed(fetched.Records)
		}
		p.queue.put(a.Cursor, fetched.Records, fetched.LastStableOffset, explainFetch(fetched.Err))
	}
}

// forget stops a topic's cursors and makes the client drop its id, which it never would by itself.
func (p *poller) forget(topic string) {
	for at, a := range p.assigned {
		if at.Topic == topic {
			p.queue.Stop(a.Cursor, hold.Blame(hold.Kafka, ErrTopicRecreated))
			p.unassign(a)
		}
	}
	delete(p.topicIDs, topic)
	p.budget.discard(func() { p.client.PurgeTopicsFromConsuming(topic) })
}
