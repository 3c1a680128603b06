package fetch

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/config"
	"oncesink/internal/position"
	"oncesink/internal/watchdog"
	"oncesink/test/testservers"
)

// These tests pin what the fetcher relies on in franz-go.

// fetchRig is a fetcher on a cluster of its own, with one topic of one partition.
type fetchRig struct {
	t        *testing.T
	cluster  *testservers.Kafka
	producer *kgo.Client
	queue    *queue
	fetcher  *fetcher
}

const rigTopic = "records"

func newFetchRig(t *testing.T) *fetchRig {
	t.Parallel()
	r := &fetchRig{t: t, cluster: testservers.NewKafka(t, testservers.KafkaOptions{})}
	r.createTopic()
	r.queue = newQueue(config.Batch{MaxRecords: 1000, MaxBytes: 1 << 20}, config.Postgres{Writers: 2})
	var err error
	connection := []kgo.Opt{kgo.SeedBrokers(r.cluster.Brokers...)}
	r.fetcher, err = newFetcher(connection, config.Limits{DecompressedBytes: 1 << 16}, r.queue, watchdog.New(0))
	r.must(err)
	t.Cleanup(func() {
		r.queue.close()
		r.fetcher.close()
		r.fetcher.Client.Close()
	})
	return r
}

func (r *fetchRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *fetchRig) client(opts ...kgo.Opt) *kgo.Client {
	opts = append(opts, kgo.SeedBrokers(r.cluster.Brokers...), kgo.DefaultProduceTopic(rigTopic), kgo.ProducerLinger(0))
	client, err := kgo.NewClient(opts...)
	r.must(err)
	r.t.Cleanup(client.Close)
	return client
}

func (r *fetchRig) createTopic() {
	r.must(r.cluster.CreateTopic(r.t.Context(), rigTopic, 1, map[string]*string{"cleanup.policy": new("compact")}))
	r.producer = r.client()
}

func (r *fetchRig) produce(client *kgo.Client, values ...string) {
	for _, value := range values {
		r.must(client.ProduceSync(r.t.Context(), kgo.KeyStringRecord(value[:1], value)).FirstErr())
	}
}

// begin produces values in a transaction that it leaves open.
func (r *fetchRig) begin(values ...string) *kgo.Client {
	client := r.client(kgo.TransactionalID(testservers.Name(r.t)), kgo.TransactionTimeout(5*time.Minute))
	r.must(client.BeginTransaction())
	r.produce(client, values...)
	return client
}

func (r *fetchRig) newFlow() *Flow {
	log, err := ReadLog(r.t.Context(), r.client(), rigTopic)
	r.must(err)
	return &Flow{Stream: position.Stream{Topic: rigTopic, BrokerID: log.ID}}
}

func (r *fetchRig) start(from position.Position, end int64) *Cursor {
	c := NewCursor(r.newFlow(), position.Checkpoint{Position: from}, end, func(bool) {})
	r.fetcher.Start(c)
	return c
}

func (r *fetchRig) pollers() []*poller {
	r.fetcher.mu.Lock()
	defer r.fetcher.mu.Unlock()
	return slices.Clone(r.fetcher.pollers)
}

// drain finishes a cursor's batches until it stops, and returns their values and its last state.
func (r *fetchRig) drain(c *Cursor) (values string, state CursorState) {
	testservers.Eventually(r.t, "the cursor to stop", func() bool {
		if r.queue.State(c).unread {
			b := r.queue.take()
			for _, record := range b.Records {
				values += string(record.Value)
			}
			r.queue.finish(b, nil)
		}
		state = r.queue.State(c)
		return state.Stopped
	})
	return values, state
}

func (r *fetchRig) wantRange(from, end int64, want string) {
	r.t.Helper()
	got, state := r.drain(r.start(position.At(from), end))
	if got != want || state.Stored.Offset != end || state.Cause != nil {
		r.t.Errorf("offsets %d to %d gave %q and %+v, want %q", from, end, got, state, want)
	}
}

func TestARangeEndsAtItsEndWhateverLiesBelowIt(t *testing.T) {
	r := newFetchRig(t)
	r.produce(r.producer, "a", "b")
	aborted := r.begin("x", "x", "x")
	open := r.begin("c")
	r.must(aborted.EndTransaction(t.Context(), kgo.TryAbort))
	r.wantRange(0, 5, "ab") // no record follows
	r.wantRange(3, 4, "")
	r.cluster.Fake.Compact()
	r.wantRange(0, 5, "ab") // nor does a batch, below the open transaction

	r.must(open.EndTransaction(t.Context(), kgo.TryCommit))
	r.wantRange(0, 4, "ab") // the next record lies past the end
	r.wantRange(2, 5, "")
	r.wantRange(1, 8, "bc") // markers come last
	r.wantRange(8, 8, "")
}

func TestAnEmptyAnswerIsNotTakenForAGap(t *testing.T) {
	r := newFetchRig(t)
	r.produce(r.producer, "a")
	c := r.start(position.Position{Epoch: position.NoEpoch}, 1)
	r.drain(c)
	r.cluster.Fake.ControlKey(int16(kmsg.Fetch), func(req kmsg.Request) (kmsg.Response, error, bool) {
		r.cluster.Fake.KeepControl()
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		resp.Topics = []kmsg.FetchResponseTopic{{
			TopicID: c.Stream.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{{HighWatermark: 1, LastStableOffset: 1}},
		}}
		return resp, nil, true
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	gaps := gapProber{fetcher: r.fetcher, leaders: r.pollers()[0].client}
	if end, err := gaps.gapEnd(ctx, c, 0, 1); end != 0 || err != nil {
		t.Errorf("the gap ends at %d, with %v", end, err)
	}
}

func TestAPositionOutsideTheLogIsAnErrorAndNotAReset(t *testing.T) {
	r := newFetchRig(t)
	r.produce(r.producer, "a", "b", "c")
	r.must(r.cluster.Fake.DeleteRecords(rigTopic, 0, 2))
	for _, offset := range []int64{1, 4} {
		got, state := r.drain(r.start(position.At(offset), NoEnd))
		if got != "" || !errors.Is(state.Cause, kerr.OffsetOutOfRange) {
			t.Errorf("offset %d gave %q and %v", offset, got, state.Cause)
		}
	}
}

func TestAPositionsEpochFindsWhereTheLogDiverged(t *testing.T) {
	r := newFetchRig(t)
	r.produce(r.producer, "a", "b")
	r.must(r.cluster.Fake.MoveTopicPartition(rigTopic, 0, 0))
	r.produce(r.producer, "c", "d", "e")
	_, state := r.drain(r.start(position.Position{Offset: 4, Epoch: 0}, NoEnd))
	if loss, ok := errors.AsType[*kgo.ErrDataLoss](state.Cause); !ok || loss.ResetTo != 2 {
		t.Errorf("stopped by %v", state.Cause)
	}
}

func TestANewCursorGetsNothingThatWasFetchedForTheOldOne(t *testing.T) {
	r := newFetchRig(t)
	r.produce(r.producer, "a", "b", "c")
	for range 5 {
		r.queue.Stop(r.start(position.At(2), NoEnd), nil)
		r.wantRange(0, 3, "abc")
	}
}

func TestATopicThatIsCreatedAgainStopsItsCursorsAndCanBeRead(t *testing.T) {
	r := newFetchRig(t)
	polled := r.cluster.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Observe: true})
	c := r.start(position.Position{Epoch: position.NoEpoch}, NoEnd)
	r.must(polled.Wait(t.Context(), 1))
	r.must(r.cluster.Fake.DeleteTopic(rigTopic))
	r.createTopic()
	r.produce(r.producer, "a")
	if got, state := r.drain(c); got != "" || !errors.Is(state.Cause, ErrTopicRecreated) {
		t.Errorf("the old cursor got %q and %v", got, state.Cause)
	}
	r.wantRange(0, 1, "a")
}

func TestAnOversizedBatchStopsEveryCursorThatMeetsIt(t *testing.T) {
	r := newFetchRig(t)
	r.produce(r.client(kgo.ProducerBatchCompression(kgo.GzipCompression())), strings.Repeat("x", 1<<17))
	for range 2 { // the client itself reports it once, and then keeps silent
		_, state := r.drain(r.start(position.Position{Epoch: position.NoEpoch}, NoEnd))
		if _, ok := errors.AsType[*kgo.ErrDecompressTooLarge](state.Cause); !ok {
			t.Errorf("stopped by %v", state.Cause)
		}
	}
}

func TestNoPartitionsBacklogKeepsTheOthersOutOfTheQueue(t *testing.T) {
	r := newFetchRig(t)
	const topic, partitions = "backlog", 3
	r.must(r.cluster.CreateTopic(t.Context(), topic, partitions, nil))
	producer := r.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	value := make([]byte, 512<<10)
	for p := range int32(partitions) {
		for range (leastCapacity + fetchBytes) / len(value) { // each could fill the queue alone
			r.must(producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Partition: p, Value: value}).FirstErr())
		}
	}
	log, err := ReadLog(t.Context(), producer, topic)
	r.must(err)
	var cursors []*Cursor
	flow := &Flow{Stream: position.Stream{Topic: topic, BrokerID: log.ID}}
	for p := range int32(partitions) {
		start := position.Checkpoint{Partition: p, Position: position.Position{Epoch: position.NoEpoch}}
		cursors = append(cursors, NewCursor(flow, start, NoEnd, func(bool) {}))
	}
	r.fetcher.Start(cursors...)
	for _, c := range cursors {
		testservers.Eventually(t, "records of every partition", func() bool { return r.queue.State(c).unread })
	}
}

// collect finishes batches until each cursor has stored up to an offset, and returns each flow's values.
func (r *fetchRig) collect(upTo int64, cursors ...*Cursor) map[*Flow]string {
	values := map[*Flow]string{}
	testservers.Eventually(r.t, "the cursors to get there", func() bool {
		for slices.ContainsFunc(cursors, func(c *Cursor) bool { return r.queue.State(c).unread }) {
			b := r.queue.take()
			for _, record := range b.Records {
				values[b.Flow] += string(record.Value)
			}
			r.queue.finish(b, nil)
		}
		return !slices.ContainsFunc(cursors, func(c *Cursor) bool { return r.queue.State(c).Stored.Offset < upTo })
	})
	return values
}

func TestFlowsReadOnePartitionAtTheirOwnOffsets(t *testing.T) {
	r := newFetchRig(t)
	r.produce(r.producer, "a", "b", "c")
	cursors := []*Cursor{r.start(position.At(2), NoEnd), r.start(position.At(0), NoEnd), r.start(position.At(1), NoEnd)}
	got := r.collect(3, cursors...)
	r.produce(r.producer, "d") // the later cursors change lanes about now
	more := r.collect(4, cursors...)
	for i, want := range []string{"cd", "abcd", "bcd"} {
		if flow := cursors[i].Flow; got[flow]+more[flow] != want {
			t.Errorf("a flow got %q and %q, want %q", got[flow], more[flow], want)
		}
	}

	again := NewCursor(cursors[1].Flow, position.Checkpoint{Position: position.At(3)}, NoEnd, func(bool) {})
	r.fetcher.Start(again)
	if got := r.collect(4, again)[again.Flow]; got != "d" {
		t.Errorf("the flow's new cursor got %q", got)
	}
	for i, c := range cursors {
		if stopped := r.queue.State(c).Stopped; stopped != (i == 1) {
			t.Errorf("cursor %d: stopped is %t", i, stopped)
		}
		r.queue.Stop(c, nil)
	}
	testservers.Eventually(t, "the idle clients to close", func() bool { return len(r.pollers()) == 1 })
}
