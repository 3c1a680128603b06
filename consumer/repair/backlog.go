package repair

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/consumer/fetch"
)

// Backlog is the part of a topic that a scope left out because the live group had yet to load it.
type Backlog struct {
	Topic string `json:"topic"`
	// Unread and Loaded count the offsets in Kafka after and before the group's checkpoint.
	Unread int64 `json:"unread"`
	Loaded int64 `json:"loaded"`
	// Oldest is the earliest timestamp among the next records to load. It is zero if the group has loaded them since.
	Oldest time.Time `json:"oldest,omitzero"`
}

// backlogSample is how many offsets are read at the head of each partition's backlog.
const backlogSample = 100

// Backlogs describes what a scope has left to the live group.
func (c *Repairer) Backlogs(ctx context.Context, scope *Scope) ([]Backlog, error) {
	byTopic := map[string][]fetch.Range{}
	var topics []string
	for _, r := range scope.unread {
		byTopic[r.Topic], topics = append(byTopic[r.Topic], r), append(topics, r.Topic)
	}
	backlogs := []Backlog{}
	for _, topic := range slices.Compact(topics) {
		backlog := Backlog{Topic: topic, Unread: totalLen(byTopic[topic]), Loaded: scope.loaded[topic]}
		err := c.persist(ctx, func(ctx context.Context) (_ bool, err error) {
			backlog.Oldest, err = c.oldestUnloaded(ctx, byTopic[topic])
			return false, err
		})
		if err != nil {
			return nil, err
		}
		backlogs = append(backlogs, backlog)
	}
	return backlogs, nil
}

// oldestUnloaded reads the checkpoints again. A group that keeps up has passed
// the ranges by now, and is not late however old its producers' timestamps are.
func (c *Repairer) oldestUnloaded(ctx context.Context, ranges []fetch.Range) (oldest time.Time, err error) {
	log, err := fetch.ReadWholeLog(ctx, c.Client(), ranges[0].Topic)
	if err != nil {
		return oldest, err
	}
	loaded, err := c.loaded(ctx, log)
	if err != nil {
		return oldest, err
	}
	heads := slices.Clone(ranges)
	for i := range heads {
		head := &heads[i]
		head.From = max(head.From, loaded[head.Partition].Offset, log.Partitions[head.Partition].Start)
		head.To = min(head.To, head.From+backlogSample)
	}
	err = c.reader.Read(ctx, heads, func(records []*kgo.Record) error {
		for _, record := range records {
			hasTime := record.Timestamp.UnixMilli() > 0
			if hasTime && (oldest.IsZero() || record.Timestamp.Before(oldest)) {
				oldest = record.Timestamp.UTC()
			}
		}
		return nil
	})
	return oldest, err
}
