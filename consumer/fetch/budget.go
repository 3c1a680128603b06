package fetch

import (
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// fetchBytes is the memory that one round of fetches should take once it is decompressed.
	fetchBytes    = 6 << 20
	minFetchBytes = 1 << 10 // a broker always sends at least one batch
	firstStep     = 128 << 10
)

// fetchMemory is the memory for fetches, which the clients share.
type fetchMemory struct {
	queue        *queue
	decompressor kgo.Decompressor
	// sharers counts the open budgets that are not small.
	sharers atomic.Int32
}

func newFetchMemory(q *queue, decompressor kgo.Decompressor) *fetchMemory {
	return &fetchMemory{queue: q, decompressor: decompressor}
}

// fetchBudget sizes one client's fetches by the memory that their records take.
// Kafka's own limits count compressed bytes, for each broker apart.
type fetchBudget struct {
	memory *fetchMemory
	small  bool
	client *kgo.Client

	mu            sync.Mutex
	wire, decoded int
	brokers       map[int32]struct{}
	size          int32
}

func (m *fetchMemory) newBudget(small bool) *fetchBudget {
	return &fetchBudget{memory: m, small: small, brokers: map[int32]struct{}{}}
}

func (b *fetchBudget) options() []kgo.Opt {
	return []kgo.Opt{kgo.FetchMaxBytes(minFetchBytes), kgo.FetchMaxPartitionBytes(minFetchBytes), kgo.WithHooks(b)}
}

func (b *fetchBudget) open(client *kgo.Client) {
	b.client = client
	if !b.small {
		b.memory.sharers.Add(1)
	}
}

func (b *fetchBudget) close() {
	if !b.small {
		b.memory.sharers.Add(-1)
	}
}

// discard runs a call that makes the client drop what it has fetched.
func (b *fetchBudget) discard(call func()) { call() }

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (b *fetchBudget) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.brokers[broker.NodeID] = struct{}{}
	b.wire += m.CompressedBytes
	b.decoded += m.UncompressedBytes + m.NumRecords*recordOverhead
}

// polled shrinks fetches at once, and grows them in steps.
func (b *fetchBudget) polled() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.decoded == 0 || b.small {
		return
	}
	round := min(fetchBytes/int(b.memory.sharers.Load()), b.memory.queue.headroom()/4)
	fitting := int32(float64(round) * float64(b.wire) / float64(b.decoded) / float64(len(b.brokers)))
	b.size = max(min(fitting, max(4*b.size, firstStep)), minFetchBytes)
	b.wire, b.decoded = 0, 0
	b.client.UpdateFetchMaxBytes(b.size, b.size)
}
