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
	// Unread counts the offsets after the group's checkpoint, and Loaded those from its origin up to there.
	Unread int64 `json:"unread"`
	Loaded int64 `json:"loaded"`
	// Passed is set when the group has loaded all of Unread since the scope was made.
	Passed bool `json:"passed"`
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
		err := c.persist(ctx, func(ctx context.Context) (bool, error) {
			left, err := c.stillUnread(ctx, byTopic[topic])
			if err != nil {
				return false, err
			}
			backlog.Passed = len(left) == 0
			backlog.Oldest, err = c.oldestAtHeads(ctx, left)
			return false, err
		})
		if err != nil {
			return nil, err
		}
		backlogs = append(backlogs, backlog)
	}
	return backlogs, nil
}

// stillUnread reads the checkpoints again, and returns what they have yet to pass of one topic's ranges.
// A group that keeps up has passed them by now, and is not late however old its producers' timestamps are.
func (c *Repairer) stillUnread(ctx context.Context, ranges []fetch.Range) (left []fetch.Range, err error) {
	log, err := fetch.ReadWholeLog(ctx, c.Client(), ranges[0].Topic)
	if err != nil {
		return nil, err
	}
	loaded, err := c.loaded(ctx, log)
	if err != nil {
		return nil, err
	}
	for _, r := range ranges {
		if checkpoint := loaded[r.Partition].Offset; checkpoint < r.To {
			r.From = max(r.From, checkpoint, log.Partitions[r.Partition].Start)
			left = append(left, r)
		}
	}
	return left, nil
}

// oldestAtHeads returns the earliest timestamp among the first records of the ranges, or zero.
func (c *Repairer) oldestAtHeads(ctx context.Context, ranges []fetch.Range) (oldest time.Time, err error) {
	heads := slices.Clone(ranges)
	for i := range heads {
		heads[i].To = min(heads[i].To, heads[i].From+backlogSample)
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
