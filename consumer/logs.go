package consumer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/config"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
)

// topicLog is what the brokers say about a topic.
type topicLog struct {
	name string
	id   [16]byte
	// partitions leaves out those that have no leader now.
	partitions map[int32]logRange
	count      int32
}

// logRange is the part of a partition that can be read.
type logRange struct {
	// end is the last stable offset: an open transaction holds it below highWatermark.
	start, end, highWatermark int64
}

// describeTopics asks a broker directly: cached metadata would hide a topic that was created again.
func describeTopics(ctx context.Context, client *kgo.Client, names ...string) ([]kmsg.MetadataResponseTopic, error) {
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

func readLog(ctx context.Context, client *kgo.Client, name string) (_ topicLog, err error) {
	defer func() {
		if err != nil {
			err = blame(Kafka, fmt.Errorf("topic %s: %w", name, kafka.Explain(err)))
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	topics, err := describeTopics(ctx, client, name)
	if err != nil {
		return topicLog{}, err
	}
	if len(topics) != 1 {
		return topicLog{}, kerr.UnknownTopicOrPartition
	}
	topic := topics[0]
	if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
		return topicLog{}, err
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
			return topicLog{}, err
		}
	}
	log := topicLog{name: name, id: topic.TopicID, partitions: map[int32]logRange{}, count: int32(len(topic.Partitions))}
	for id := range log.count {
		var offsets []int64
		for _, l := range listed {
			if o, ok := l.Lookup(name, id); ok && o.Err == nil && o.Offset >= 0 {
				offsets = append(offsets, o.Offset)
			}
		}
		if len(offsets) == len(listed) {
			log.partitions[id] = logRange{offsets[0], offsets[1], offsets[2]}
		}
	}
	return log, nil
}

// readWholeLog is readLog for those who need every partition.
func readWholeLog(ctx context.Context, client *kgo.Client, name string) (topicLog, error) {
	log, err := readLog(ctx, client, name)
	if err != nil {
		return log, err
	}
	return log, log.whole()
}

// whole fails unless every partition has a leader.
func (l topicLog) whole() error {
	if len(l.partitions) < int(l.count) {
		return blame(Kafka, fmt.Errorf("topic %s: %d partitions have no leader", l.name, int(l.count)-len(l.partitions)))
	}
	return nil
}

// startOffsets returns where a new group begins in each partition.
func (l topicLog) startOffsets(ctx context.Context, client *kgo.Client, start config.Start) (map[int32]int64, error) {
	var afterTime kadm.ListedOffsets
	if !start.Time.IsZero() {
		ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
		defer cancel()
		var err error
		if afterTime, err = kadm.NewClient(client).ListOffsetsAfterMilli(ctx, start.Time.UnixMilli(), l.name); err == nil {
			err = afterTime.Error()
		}
		if err != nil {
			return nil, blame(Kafka, kafka.Explain(err))
		}
	}
	offsets := map[int32]int64{}
	for id, r := range l.partitions {
		offsets[id] = r.start
		if found, ok := afterTime.Lookup(l.name, id); ok {
			offsets[id] = min(found.Offset, r.end)
		} else if start.Latest {
			offsets[id] = r.end
		}
	}
	return offsets, nil
}

// truncations returns, for each position that the log does not bear out, the
// offset from which the log may hold other records than were read.
func (l topicLog) truncations(ctx context.Context, client *kgo.Client, positions map[int32]position.Position) (map[int32]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	var asked kadm.OffsetForLeaderEpochRequest
	for id, at := range positions {
		if at.Epoch != position.NoEpoch {
			asked.Add(l.name, id, at.Epoch)
		}
	}
	var epochs kadm.OffsetsForLeaderEpochs
	if len(asked) > 0 {
		// Where there is no answer, the fetch asks again before it reads.
		epochs, _ = kadm.NewClient(client).OffsetForLeaderEpoch(ctx, asked)
	}
	// l may be older than the positions, so only a fresh end can be too low.
	fresh := sync.OnceValues(func() (topicLog, error) { return readLog(ctx, client, l.name) })

	truncated := map[int32]int64{}
	for id, at := range positions {
		if epoch, ok := epochs[l.name][id]; ok && epoch.Err == nil && epoch.EndOffset >= 0 {
			if epoch.EndOffset < at.Offset {
				truncated[id] = epoch.EndOffset
			}
		} else if at.Offset > l.partitions[id].highWatermark {
			now, err := fresh()
			if err != nil {
				return nil, err
			}
			// With no epoch to say where the log diverged, any record may be new.
			if r, ok := now.partitions[id]; ok && at.Offset > r.highWatermark {
				truncated[id] = r.start
			}
		}
	}
	return truncated, nil
}

// stream returns the live group's reading of a topic.
func (c *Consumer) stream(ctx context.Context, log topicLog) (position.Stream, error) {
	stream, err := c.db.Stream(ctx, c.cfg.Kafka.Group, log.name, log.id)
	return stream, blame(Postgres, err)
}

// recreated reports whether two ids that the brokers gave for a name are those of two topics.
func recreated(before, now [16]byte) bool {
	return before != now && before != position.NoTopicID && now != position.NoTopicID
}

func (c *Consumer) hasPatterns() bool {
	return slices.ContainsFunc(c.cfg.Routes, func(r config.Route) bool { return r.TopicPattern != nil })
}

// listTopics returns the routes' topics that exist, and the named ones that do not.
func (c *Consumer) listTopics(ctx context.Context, client *kgo.Client) (existing, missing []string, err error) {
	var named, asked []string
	for _, r := range c.cfg.Routes {
		if r.TopicPattern == nil && !slices.Contains(named, r.Topic) {
			named = append(named, r.Topic)
		}
	}
	if err := refuseDenied(ctx, client, named); err != nil {
		return nil, nil, blame(Kafka, err)
	}
	if !c.hasPatterns() {
		asked = named
	}
	details, err := kadm.NewClient(client).ListTopics(ctx, asked...)
	if err != nil {
		return nil, nil, blame(Kafka, kafka.Explain(err))
	}
	for _, name := range details.Names() {
		if details.Has(name) && slices.ContainsFunc(c.cfg.Routes, func(r config.Route) bool { return r.Matches(name) }) {
			existing = append(existing, name)
		}
	}
	return existing, slices.DeleteFunc(named, func(name string) bool { return slices.Contains(existing, name) }), nil
}

// refuseDenied names the topics that the user may not describe. A listing of
// all topics would pass them off as missing.
func refuseDenied(ctx context.Context, client *kgo.Client, names []string) error {
	if len(names) == 0 {
		return nil
	}
	topics, err := describeTopics(ctx, client, names...)
	var denied []string
	for _, topic := range topics {
		if topic.ErrorCode == kerr.TopicAuthorizationFailed.Code && topic.Topic != nil {
			denied = append(denied, *topic.Topic)
		}
	}
	if len(denied) > 0 {
		return fmt.Errorf("topic %s: %w", strings.Join(denied, ", "), kafka.Explain(kerr.TopicAuthorizationFailed))
	}
	return kafka.Explain(err)
}
