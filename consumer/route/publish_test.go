package route

import (
	"crypto/rand"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/testservers"
)

func TestAMessageThatFitsIsNotShrunkForAnotherWritersLargeOne(t *testing.T) {
	t.Parallel()
	topic := testservers.Name(t)
	p := newPublisher([]kgo.Opt{kgo.SeedBrokers(testservers.NewKafka(t, testservers.KafkaOptions{}).Brokers...)})
	defer p.close()
	client, err := p.client(false)
	if err == nil {
		_, err = kadm.NewClient(client).CreateTopic(t.Context(), 1, 1, map[string]*string{"max.message.bytes": kadm.StringPtr("1000")}, topic)
	}
	if err != nil {
		t.Fatal(err)
	}
	var writers sync.WaitGroup
	for _, size := range []int{600, 2000, 600, 2000} {
		writers.Go(func() {
			for range 20 {
				m := &kgo.Record{Topic: topic, Value: make([]byte, size)}
				_, _ = rand.Read(m.Value)
				err := p.send(t.Context(), []*kgo.Record{m}, func(m *kgo.Record) bool {
					m.Value = nil
					return true
				})
				if shrunk := m.Value == nil; err != nil || shrunk != (size > 1000) {
					t.Errorf("%d bytes: shrunk %t, error %v", size, shrunk, err)
					return
				}
			}
		})
	}
	writers.Wait()
}
