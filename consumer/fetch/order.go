package fetch

import (
	"cmp"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// topicOrder puts first in a fetch the topics that have gone longest without records.
// A broker fills its answer in order, so a topic behind a backlog would get nothing.
type topicOrder struct {
	mu sync.Mutex
	// lastServed has the count of deliveries at each topic's latest one.
	lastServed map[string]uint64
	deliveries uint64
}

func newTopicOrder() *topicOrder { return &topicOrder{lastServed: map[string]uint64{}} }

// OnFetchBatchRead implements kgo.HookFetchBatchRead. The client asks for the next order before a poll has returned.
func (o *topicOrder) OnFetchBatchRead(_ kgo.BrokerMetadata, topic string, _ int32, batch kgo.FetchBatchMetrics) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if batch.NumRecords > 0 {
		o.deliveries++
		o.lastServed[topic] = o.deliveries
	}
}

// arrange is a kgo.PreferLagFn. It leaves the order of each topic's partitions to the client.
func (o *topicOrder) arrange(_ map[string]map[int32]int64, topics []string, _ map[string][]int32) ([]string, map[string][]int32) {
	o.mu.Lock()
	defer o.mu.Unlock()
	topics = slices.Clone(topics)
	slices.SortStableFunc(topics, func(a, b string) int { return cmp.Compare(o.lastServed[a], o.lastServed[b]) })
	return topics, nil
}
