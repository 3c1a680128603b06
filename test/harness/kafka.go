package harness

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/test/testservers"
)

// NewTopic makes another topic.
func (e *Env) NewTopic(partitions int) string {
	e.t.Helper()
	name := testservers.Name(e.t)
	e.must(e.Kafka.CreateTopic(e.t.Context(), name, partitions, nil))
	return name
}

// NewClient returns another client like Client, with further options.
func (e *Env) NewClient(options ...kgo.Opt) *kgo.Client {
	e.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(e.Kafka.Brokers...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.MetadataMinAge(50 * time.Millisecond),
	}, options...)...)
	e.must(err)
	e.t.Cleanup(client.Close)
	return client
}

// Produce sends values to partition 0 of the topic.
func (e *Env) Produce(values ...string) {
	e.t.Helper()
	e.ProduceTo(e.Topic, 0, values...)
}

// ProduceTo sends values to one partition.
func (e *Env) ProduceTo(topic string, partition int, values ...string) {
	e.t.Helper()
	e.ProduceRecords(Records(topic, partition, values...)...)
}

// Records makes records of values.
func Records(topic string, partition int, values ...string) []*kgo.Record {
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(partition), Value: []byte(value)}
	}
	return records
}

// ProduceRecords sends records, to the Env's topic unless they name another.
func (e *Env) ProduceRecords(records ...*kgo.Record) {
	e.t.Helper()
	for _, r := range records {
		if r.Topic == "" {
			r.Topic = e.Topic
		}
	}
	ctx, cancel := context.WithTimeout(e.t.Context(), patience)
	defer cancel()
	e.must(e.Client.ProduceSync(ctx, records...).FirstErr())
}

// Committed returns the group's offset for a partition, or -1 where it has none.
func (e *Env) Committed(topic string, partition int) int64 {
	e.t.Helper()
	if offset, ok := e.offsets().Lookup(topic, int32(partition)); ok {
		return offset.At
	}
	return -1
}

func (e *Env) offsets() (offsets kadm.OffsetResponses) {
	e.t.Helper()
	testservers.Eventually(e.t, "the group's offsets", func() bool {
		var err error
		offsets, err = e.Admin.FetchOffsets(e.t.Context(), e.Group)
		return err == nil || errors.Is(err, kerr.GroupIDNotFound)
	})
	return offsets
}

// WaitCommitted waits until the group has committed the end of every partition
// of the topics, or of the Env's topic where none is named.
func (e *Env) WaitCommitted(topics ...string) {
	e.t.Helper()
	if len(topics) == 0 {
		topics = []string{e.Topic}
	}
	ends, err := e.Admin.ListEndOffsets(e.t.Context(), topics...)
	e.must(errors.Join(err, ends.Error()))
	testservers.Eventually(e.t, "the group to commit the end offsets", func() bool {
		offsets, done := e.offsets(), true
		ends.Each(func(end kadm.ListedOffset) {
			offset, _ := offsets.Lookup(end.Topic, end.Partition)
			done = done && max(0, offset.At) >= end.Offset
		})
		return done
	})
}
