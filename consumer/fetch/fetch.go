package fetch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"oncesink/config"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/watchdog"
)

const (
	// fetchBytes is the memory that one round of fetches should take once it is decompressed.
	fetchBytes    = 6 << 20
	minFetchBytes = 1 << 10 // a broker always sends at least one batch
	firstStep     = 128 << 10
	FetchWait     = 500 * time.Millisecond
)

var (
	ErrTopicRecreated = errors.New("the topic was deleted, and perhaps created again")
	ErrNoLeader       = errors.New("a partition has no leader, or is gone")
)

type TopicPartition struct {
	Topic     string
	Partition int32
}

// fetcher reads the cursors' partitions into the queue. Its client is in no
// group, so partitions start and stop without waiting for a rebalance.
type fetcher struct {
	Client *kgo.Client
	queue  *queue
	sizer  fetchSizer

	mu      sync.Mutex
	pending []*Cursor
	wake    context.CancelFunc

	// Only run uses these. Between two polls it brings the client in line with
	// them, so whatever a poll returns belongs to the cursor that is listed here.
	cursors  map[TopicPartition]*Cursor
	topicIDs map[string][16]byte

	// refused says since when each probe has failed. Only crossGaps uses it, one call at a time.
	refused map[probed]time.Time
}

func newFetcher(opts []kgo.Opt, limits config.Limits, q *queue) (*fetcher, error) {
	f := &fetcher{queue: q, wake: func() {}, cursors: map[TopicPartition]*Cursor{}, topicIDs: map[string][16]byte{}}
	var err error
	f.Client, err = kgo.NewClient(slices.Concat(opts, []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(),
		// Without a session, each fetch starts at the next partition. With one, the order is the
		// broker's, which may drain a partition at a time and leave one writer with all the work.
		kgo.DisableFetchSessions(),
		// A position outside the log must come back as an error, to be reported.
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(FetchWait),
		kgo.FetchMaxBytes(minFetchBytes),
		kgo.FetchMaxPartitionBytes(minFetchBytes),
		kgo.MaxDecompressBatchBytes(int(limits.DecompressedBytes)),
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.WithHooks(&f.sizer),
	})...)
	return f, err
}

// Start begins to fetch for the cursors, in place of any earlier ones of their partitions.
func (f *fetcher) Start(cursors ...*Cursor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pending = append(f.pending, cursors...)
	f.wake()
}

// run fetches until ctx ends or the queue closes.
func (f *fetcher) run(ctx context.Context, turn *watchdog.Task) {
	var probing errgroup.Group
	probing.SetLimit(1)
	defer func() { _ = probing.Wait() }()
	lastProbe := time.Now()
	for f.queue.awaitRoom() && ctx.Err() == nil {
		turn.Begin()
		pollCtx, cancel := context.WithTimeout(ctx, quietFor)
		f.mu.Lock()
		pending := f.pending
		f.pending, f.wake = nil, cancel
		f.mu.Unlock()

		f.assign(pending)
		fetches := f.Client.PollFetches(pollCtx)
		quiet := errors.Is(pollCtx.Err(), context.DeadlineExceeded)
		cancel()
		for _, fetch := range fetches {
			for _, topic := range fetch.Topics {
				for _, partition := range topic.Partitions {
					f.deliver(topic, partition)
				}
			}
		}
		if size, changed := f.sizer.next(); changed {
			f.Client.UpdateFetchMaxBytes(size, size)
		}
		if quiet || time.Since(lastProbe) >= gapsEvery {
			cursors := slices.Collect(maps.Values(f.cursors))
			probing.TryGo(func() error { f.crossGaps(ctx, cursors); return nil })
			lastProbe = time.Now()
		}
		turn.End() // waiting for room is the writers' delay
	}
}

// assign takes finished and replaced cursors off the client, and puts the pending ones on.
func (f *fetcher) assign(pending []*Cursor) {
	remove := map[string][]int32{}
	drop := func(at TopicPartition) {
		if _, fetching := f.cursors[at]; fetching {
			remove[at.Topic] = append(remove[at.Topic], at.Partition)
			delete(f.cursors, at)
		}
	}
	for at, c := range f.cursors {
		if !f.queue.wants(c) {
			drop(at)
		}
	}
	add := map[string]map[int32]kgo.Offset{}
	for _, c := range pending {
		at := TopicPartition{c.Stream.Topic, c.Start.Partition}
		if c.Start.Offset >= c.End {
			f.queue.Stop(c, nil)
		}
		if !f.queue.wants(c) {
			continue
		}
		drop(at)
		if id, known := f.topicIDs[at.Topic]; known && id != c.Stream.BrokerID {
			f.forget(at.Topic)
			delete(add, at.Topic)
		}
		f.cursors[at], f.topicIDs[at.Topic] = c, c.Stream.BrokerID
		if add[at.Topic] == nil {
			add[at.Topic] = map[int32]kgo.Offset{}
		}
		add[at.Topic][at.Partition] = kgo.NewOffset().At(c.Start.Offset).WithEpoch(c.Start.Epoch)
	}
	if len(remove) > 0 {
		f.Client.RemoveConsumePartitions(remove)
	}
	if len(add) > 0 {
		f.Client.AddConsumePartitions(add)
	}
}

func (f *fetcher) deliver(topic kgo.FetchTopic, p kgo.FetchPartition) {
	c := f.cursors[TopicPartition{topic.Topic, p.Partition}]
	switch {
	case topic.Topic == "" && (errors.Is(p.Err, context.Canceled) || errors.Is(p.Err, context.DeadlineExceeded)):
		// The poll was cut short.
	case p.Partition < 0:
		// The error is a whole topic's or, with no topic named, the client's.
		for at, c := range f.cursors {
			if topic.Topic == "" || topic.Topic == at.Topic {
				f.queue.put(c, nil, 0, explainFetch(p.Err))
			}
		}
	case c == nil:
	case errors.Is(p.Err, kerr.UnknownTopicID), Recreated(c.Stream.BrokerID, topic.TopicID):
		f.forget(topic.Topic)
	default:
		f.queue.put(c, p.Records, p.LastStableOffset, explainFetch(p.Err))
	}
}

// forget stops a topic's cursors and makes the client drop its id, which it never would by itself.
func (f *fetcher) forget(topic string) {
	for at, c := range f.cursors {
		if at.Topic == topic {
			f.queue.Stop(c, hold.Blame(hold.Kafka, ErrTopicRecreated))
			delete(f.cursors, at)
		}
	}
	delete(f.topicIDs, topic)
	f.Client.PurgeTopicsFromConsuming(topic)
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

// fetchSizer sizes fetches by the memory that their records take. Kafka's own
// limits count compressed bytes, for each broker apart.
type fetchSizer struct {
	mu            sync.Mutex
	wire, decoded int
	brokers       map[int32]struct{}
	size          int32
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (s *fetchSizer) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.brokers == nil {
		s.brokers = map[int32]struct{}{}
	}
	s.brokers[broker.NodeID] = struct{}{}
	s.wire += m.CompressedBytes
	s.decoded += m.UncompressedBytes + m.NumRecords*recordOverhead
}

// next shrinks fetches at once, and grows them in steps.
func (s *fetchSizer) next() (size int32, changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.decoded == 0 {
		return 0, false
	}
	fitting := int32(float64(fetchBytes) * float64(s.wire) / float64(s.decoded) / float64(len(s.brokers)))
	s.size = max(min(fitting, max(4*s.size, firstStep)), minFetchBytes)
	s.wire, s.decoded = 0, 0
	return s.size, true
}
