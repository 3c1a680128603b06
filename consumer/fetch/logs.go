package fetch

import (
	"context"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/config"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
)

// Log is what the brokers say about a topic.
type Log struct {
	Name string
	ID   [16]byte
	// Partitions leaves out those that have no leader now.
	Partitions map[int32]Extent
	Count      int32
}

// Extent is the part of a partition that can be read.
type Extent struct {
	// End is the last stable offset: an open transaction holds it below highWatermark.
	Start, End, HighWatermark int64
}

// DescribeTopics asks a broker directly: cached metadata would hide a topic that was created again.
func DescribeTopics(ctx context.Context, client *kgo.Client, names ...string) ([]kmsg.MetadataResponseTopic, error) {
	req := kmsg.NewPtrMetadataRequest()
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	return resp.Topics, nil
}

// ReadLog asks the brokers about a topic.
func ReadLog(ctx context.Context, client *kgo.Client, name string) (_ Log, err error) {
	defer func() {
		if err != nil {
			err = hold.Blame(hold.Kafka, fmt.Errorf("topic %s: %w", name, kafka.Explain(err)))
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	topics, err := DescribeTopics(ctx, client, name)
	if err != nil {
		return Log{}, err
	}
	if len(topics) != 1 {
		return Log{}, kerr.UnknownTopicOrPartition
	}
	topic := topics[0]
	if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
		return Log{}, err
	}

	admin := kadm.NewClient(client)
	var listed [3]kadm.ListedOffsets
	var errs [len(listed)]error
	var asking sync.WaitGroup
	for i, list := range []func(context.Context, ...string) (kadm.ListedOffsets, error){
		admin.ListStartOffsets, admin.ListCommittedOffsets, admin.ListEndOffsets,
	} {
		asking.Go(func() { listed[i], errs[i] = list(ctx, name) })
	}
	asking.Wait()
	for i, err := range errs {
		// One broker that is away must not hold the partitions of the others.
		if err != nil && len(listed[i]) == 0 {
			return Log{}, err
		}
	}
	log := Log{Name: name, ID: topic.TopicID, Partitions: map[int32]Extent{}, Count: int32(len(topic.Partitions))}
	for id := range log.Count {
		var offsets []int64
		for _, l := range listed {
			if o, ok := l.Lookup(name, id); ok && o.Err == nil && o.Offset >= 0 {
				offsets = append(offsets, o.Offset)
			}
		}
		if len(offsets) == len(listed) {
			log.Partitions[id] = Extent{offsets[0], offsets[1], offsets[2]}
		}
	}
	return log, nil
}

// ReadWholeLog is readLog for those who need every partition.
func ReadWholeLog(ctx context.Context, client *kgo.Client, name string) (Log, error) {
	log, err := ReadLog(ctx, client, name)
	if err != nil {
		return log, err
	}
	return log, log.Whole()
}

// Whole fails unless every partition has a leader.
func (l Log) Whole() error {
	if len(l.Partitions) < int(l.Count) {
		return hold.Blame(hold.Kafka, fmt.Errorf("topic %s: %d partitions have no leader", l.Name, int(l.Count)-len(l.Partitions)))
	}
	return nil
}

// StartOffsets returns where a new group begins in each partition.
func (l Log) StartOffsets(ctx context.Context, client *kgo.Client, start config.Start) (map[int32]int64, error) {
	var afterTime kadm.ListedOffsets
	if !start.Time.IsZero() {
		ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
		defer cancel()
		var err error
		if afterTime, err = kadm.NewClient(client).ListOffsetsAfterMilli(ctx, start.Time.UnixMilli(), l.Name); err == nil {
			err = afterTime.Error()
		}
		if err != nil {
			return nil, hold.Blame(hold.Kafka, kafka.Explain(err))
		}
	}
	offsets := map[int32]int64{}
	for id, r := range l.Partitions {
		offsets[id] = r.Start
		if found, ok := afterTime.Lookup(l.Name, id); ok {
			offsets[id] = min(found.Offset, r.End)
		} else if start.Latest {
			offsets[id] = r.End
		}
	}
	return offsets, nil
}

// Truncations returns, for each position that the log does not bear out, the
// offset from which the log may hold other records than were read.
func (l Log) Truncations(ctx context.Context, client *kgo.Client, positions map[int32]position.Position) (map[int32]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	var asked kadm.OffsetForLeaderEpochRequest
	for id, at := range positions {
		if at.Epoch != position.NoEpoch {
			asked.Add(l.Name, id, at.Epoch)
		}
	}
	var epochs kadm.OffsetsForLeaderEpochs
	if len(asked) > 0 {
		// Where there is no answer, the fetch asks again before it reads.
		epochs, _ = kadm.NewClient(client).OffsetForLeaderEpoch(ctx, asked)
	}
	// l may be older than the positions, so only a fresh end can be too low.
	fresh := sync.OnceValues(func() (Log, error) { return ReadLog(ctx, client, l.Name) })

	truncated := map[int32]int64{}
	for id, at := range positions {
		if epoch, ok := epochs[l.Name][id]; ok && epoch.Err == nil && epoch.EndOffset >= 0 {
			if epoch.EndOffset < at.Offset {
				truncated[id] = epoch.EndOffset
			}
		} else if at.Offset > l.Partitions[id].HighWatermark {
			now, err := fresh()
			if err != nil {
				return nil, err
			}
			// With no epoch to say where the log diverged, any record may be new.
			if r, ok := now.Partitions[id]; ok && at.Offset > r.HighWatermark {
				truncated[id] = r.Start
			}
		}
	}
	return truncated, nil
}

// Recreated reports whether two ids that the brokers gave for a name are those of two topics.
func Recreated(before, now [16]byte) bool {
	return before != now && before != position.NoTopicID && now != position.NoTopicID
}
