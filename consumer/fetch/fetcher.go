package fetch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/config"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/watchdog"
)

// FetchWait is the longest that a broker holds a fetch for which it has no records.
const FetchWait = 500 * time.Millisecond

var (
	// ErrTopicRecreated stops a cursor whose topic's name has gone to another topic, or to none.
	ErrTopicRecreated = errors.New("the topic was deleted, and perhaps created again")
	// ErrNoLeader is why a partition cannot be asked about.
	ErrNoLeader = errors.New("a partition has no leader, or is gone")
)

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// fetcher gives each cursor a poller. A client has one position in a partition,
// so a lane has as many pollers as it has cursors on one partition.
type fetcher struct {
	// Client is for questions to the brokers. It consumes nothing.
	Client *kgo.Client

	connection []kgo.Opt
	queue      *queue
	memory     *fetchMemory
	watchdog   *watchdog.Watchdog
	// ctx ends the pollers, which running counts.
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	pollers []*poller
	// started holds the partitions that have had a cursor.
	started map[TopicPartition]bool
}

func newFetcher(connection []kgo.Opt, limits config.Limits, q *queue, dog *watchdog.Watchdog) (*fetcher, error) {
	memory := &fetchMemory{queue: q}
	client, err := kgo.NewClient(slices.Concat(connection, []kgo.Opt{
		kgo.MaxDecompressBatchBytes(int(limits.DecompressedBytes)), memory.decompressor.option(),
	})...)
	if err != nil {
		return nil, err
	}
	memory.decompressor.adopt(client)
	f := &fetcher{Client: client, connection: connection, queue: q, memory: memory, watchdog: dog, started: map[TopicPartition]bool{}}
	f.ctx, f.stop = context.WithCancel(context.Background())
	return f, nil
}

// Start begins to fetch for the cursors. Each stops any earlier cursor that its flow has on its partition.
func (f *fetcher) Start(cursors ...*Cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range cursors {
		f.queue.open(c)
		first := steadyLane
		if f.started[c.partition()] {
			first = retryLane
		}
		f.started[c.partition()] = true
		f.place(c, first)
	}
}

// move gives a cursor that its poller has let go of to another lane.
func (f *fetcher) move(c *Cursor, to *lane) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.place(c, to)
}

// place hands a cursor to the lane's first poller that has no other use for its partition.
func (f *fetcher) place(c *Cursor, l *lane) {
	if f.ctx.Err() != nil || !f.queue.wants(c) {
		return
	}
	at := slices.IndexFunc(f.pollers, func(p *poller) bool {
		other := p.claims[c.partition()]
		return p.lane == l && (other == nil || !f.queue.wants(other))
	})
	if at < 0 {
		p, err := newPoller(f, l)
		if err != nil {
			f.queue.Stop(c, explainFetch(err))
			return
		}
		at, f.pollers = len(f.pollers), append(f.pollers, p)
		f.running.Go(func() { p.run(f.ctx) })
	}
	p := f.pollers[at]
	p.claims[c.partition()], p.pending = c, append(p.pending, c)
	p.wake.Send()
}

// takePending returns the cursors that were placed with a poller since it last asked.
func (f *fetcher) takePending(p *poller) (pending []*Cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	pending, p.pending = p.pending, nil
	return pending
}

// unclaim frees a cursor's partition for the poller's next cursor.
func (f *fetcher) unclaim(p *poller, c *Cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p.claims[c.partition()] == c {
		delete(p.claims, c.partition())
	}
}

// retire forgets a poller, unless it has been given a cursor meanwhile.
func (f *fetcher) retire(p *poller) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(p.pending) > 0 {
		return false
	}
	f.pollers = slices.DeleteFunc(f.pollers, func(other *poller) bool { return other == p })
	return true
}

// close ends the pollers and waits for them. Client stays open.
func (f *fetcher) close() {
	f.mu.Lock()
	f.stop() // under the lock, so that no poller starts after this
	f.mu.Unlock()
	f.running.Wait()
}

func explainFetch(err error) error {
	if err == nil {
		return nil
	}
	if large, ok := errors.AsType[*kgo.ErrDecompressTooLarge](err); ok {
		err = fmt.Errorf("partition %d: the Kafka batch at offset %d is larger than limits.decompressed_batch_bytes; raise that limit: %w",
			large.Partition, large.Offset, err)
	}
	return hold.Blame(hold.Kafka, kafka.Explain(err))
}
