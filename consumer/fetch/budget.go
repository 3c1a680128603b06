package fetch

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// answersBytes is what the unpolled answers of all clients should come to. An answer that would pass it waits.
	answersBytes = 2 * fetchBytes
	// decompressedBytes is what they may come to when that was misjudged. A Kafka batch past it is fetched again.
	decompressedBytes = 2 * answersBytes
	// leastExpansion is that of small records with no compression, which no decompressor is asked about.
	leastExpansion = 10
	// parsedAfter is how long after its last Kafka batch an answer is taken to be ready for a poll.
	parsedAfter = 250 * time.Millisecond
	// stuckAfter is how long a poller may take over one turn before the client is taken to be waiting for an answer.
	stuckAfter = 2 * quietFor
)

var errOverBudget = errors.New("the fetches in hand have used up their memory")

// fetchMemory is the memory for fetches, which the clients share.
type fetchMemory struct {
	queue        *queue
	decompressor decompressor
	// sharers counts the open budgets that are not small.
	sharers atomic.Int32
}

// fetchBudget bounds the records that one client holds until they are polled.
//
// Small fetches are not enough: every broker sends at least one Kafka batch, and a
// fetch can expand far more than the one before it. So an answer is parsed only
// once it is likely to fit, and decompression is refused once the budget is spent.
type fetchBudget struct {
	memory *fetchMemory
	// small keeps fetches at their least size.
	small  bool
	client *kgo.Client

	mu    sync.Mutex
	sizer fetchSizer
	// answers has the answer that each broker has in the client, and freed is closed when one goes.
	answers map[int32]answer
	freed   chan struct{}
	// unbooked is the size of the last decompressed batch, until the client says whose it is.
	unbooked int
	// lastTurn is when the poller last began a turn. With unbarred set, no answer waits.
	lastTurn time.Time
	unbarred bool
}

// answer is a broker's response to a fetch. The client holds one a broker at most.
type answer struct {
	expected, parsed int
	touched          time.Time
}

func (m *fetchMemory) newBudget(small bool) *fetchBudget {
	return &fetchBudget{memory: m, small: small, sizer: newFetchSizer(), answers: map[int32]answer{}, freed: make(chan struct{})}
}

// options puts a client under the budget.
func (b *fetchBudget) options() []kgo.Opt {
	return []kgo.Opt{kgo.FetchMaxBytes(minFetchBytes), kgo.FetchMaxPartitionBytes(minFetchBytes), kgo.WithHooks(b), kgo.WithDecompressor(b)}
}

// open takes a share of the memory for a client that has yet to fetch.
func (b *fetchBudget) open(client *kgo.Client) {
	b.client = client
	if !b.small {
		b.memory.sharers.Add(1)
	}
}

// close gives the share up, and closes the client.
func (b *fetchBudget) close() {
	b.discard(b.client.Close)
	if !b.small {
		b.memory.sharers.Add(-1)
	}
}

func (b *fetchBudget) share(bytes int) int { return bytes / int(max(b.memory.sharers.Load(), 1)) }

// held returns what the answers are expected to come to, and what has been parsed of them.
func (b *fetchBudget) held() (expected, parsed int) {
	for _, a := range b.answers {
		expected, parsed = expected+max(a.expected, a.parsed), parsed+a.parsed
	}
	return expected, parsed + b.unbooked
}

func (b *fetchBudget) signalFreed() {
	close(b.freed)
	b.freed = make(chan struct{})
}

// OnBrokerWrite implements kgo.HookBrokerWrite. A broker is asked again only once its last answer is gone.
func (b *fetchBudget) OnBrokerWrite(broker kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.Fetch.Int16() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.answers, broker.NodeID)
		b.signalFreed()
	}
}

// OnBrokerRead implements kgo.HookBrokerRead. It keeps an answer unparsed until there is memory for it.
func (b *fetchBudget) OnBrokerRead(broker kgo.BrokerMetadata, key int16, wire int, _, _ time.Duration, err error) {
	if key != kmsg.Fetch.Int16() || err != nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.answers, broker.NodeID)
	for {
		expected := int(float64(wire) * max(b.sizer.expansion, leastExpansion))
		if b.admits(expected) {
			b.answers[broker.NodeID] = answer{expected: expected, touched: time.Now()}
			return
		}
		freed := b.freed
		b.mu.Unlock()
		select {
		case <-freed:
		case <-time.After(20 * time.Millisecond): // the queue does not say when it is below its ceiling
		}
		b.mu.Lock()
	}
}

// admits reports whether an answer may be parsed. The client waits for its
// answers when a partition moves, and may keep the poller out meanwhile.
func (b *fetchBudget) admits(expected int) bool {
	if b.unbarred || time.Since(b.lastTurn) >= stuckAfter {
		return true
	}
	held, _ := b.held()
	return (held == 0 || held+expected <= b.share(answersBytes)) && b.memory.queue.headroom() > 0
}

// Decompress implements kgo.Decompressor. The client keeps what came before a refusal, and fetches the rest again.
func (b *fetchBudget) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	b.memory.decompressor.Lock()
	defer b.memory.decompressor.Unlock()
	b.mu.Lock()
	_, parsed := b.held()
	refused := parsed >= b.share(decompressedBytes)
	b.mu.Unlock()
	if refused {
		return nil, errOverBudget
	}
	records, err := b.memory.decompressor.decompress(src, codec)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unbooked = len(records)
	return records, err
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (b *fetchBudget) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if batch.UncompressedBytes == b.unbooked {
		b.unbooked = 0
	}
	if batch.NumRecords == 0 {
		return
	}
	decoded := batch.UncompressedBytes + batch.NumRecords*recordOverhead
	a := b.answers[broker.NodeID]
	a.parsed, a.touched = a.parsed+decoded, time.Now()
	b.answers[broker.NodeID] = a
	b.sizer.observe(broker.NodeID, batch.CompressedBytes, decoded)
	b.resize()
}

func (b *fetchBudget) resize() {
	b.client.UpdateFetchMaxBytes(int32(b.sizer.size), int32(b.sizer.size))
}

// heartbeat tells the budget that the poller has begun a turn.
func (b *fetchBudget) heartbeat() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastTurn = time.Now()
}

// polled follows a poll that began at the given time, and sizes the next round to fit the queue.
func (b *fetchBudget) polled(began time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// A broker whose partitions are all paused is not asked again.
	maps.DeleteFunc(b.answers, func(_ int32, a answer) bool { return began.Sub(a.touched) >= parsedAfter })
	b.unbooked = 0
	b.signalFreed()
	if !b.small {
		b.sizer.nextRound(min(b.share(fetchBytes), b.memory.queue.headroom()/4))
		b.resize()
	}
}

// discard runs a call in which the client waits for its answers and drops them.
func (b *fetchBudget) discard(call func()) {
	b.setUnbarred(true)
	call()
	b.setUnbarred(false)
}

func (b *fetchBudget) setUnbarred(unbarred bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.unbarred = unbarred; !unbarred {
		clear(b.answers)
	}
	b.signalFreed()
}
