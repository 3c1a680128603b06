package consumer

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/kafka"
	"oncesink/internal/wake"
	"oncesink/sink"
)

// reportLosses logs and counts losses that have been stored.
func reportLosses(c *route.Set, losses []sink.Loss) {
	for _, l := range losses {
		message := "retention removed records before they were read; reading on from the start of the log"
		if l.Cause == sink.LostWithTopic {
			message = "the topic was deleted with records that had not been read"
		}
		c.Metrics.RetentionGaps.WithLabelValues(l.Topic).Inc()
		c.Log.Error(message, zap.String("table", l.Table), zap.String("topic", l.Topic), zap.Int32("partition", l.Partition),
			zap.Int64("from_offset", l.From), zap.Int64("to_offset", l.To))
	}
}

// watchDeletions stores what deleted topics took with them. One answer that a topic is missing may be a stale broker's.
func (m *member) watchDeletions() {
	var before []*topic
	for wake.Sleep(m.ctx, inspectEvery) {
		missing := m.missingTopics(m.ctx)
		m.storeDeletions(m.ctx, slices.DeleteFunc(before, func(t *topic) bool { return !slices.Contains(missing, t) }))
		before = missing
	}
}

// missingTopics returns those that the member has read, and that the brokers no longer know. It notes any that has a new id.
func (m *member) missingTopics(ctx context.Context) (missing []*topic) {
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	var names []string
	topics := map[string]*topic{}
	for _, t := range m.allTopics() {
		names, topics[t.name] = append(names, t.name), t
	}
	if len(names) == 0 {
		return nil
	}
	described, _ := fetch.DescribeTopics(ctx, m.client, names...) // each topic's own loop reports an outage
	for _, d := range described {
		if d.Topic == nil || topics[*d.Topic] == nil {
			continue
		}
		t := topics[*d.Topic]
		t.mu.Lock()
		if errors.Is(kerr.ErrorForCode(d.ErrorCode), kerr.UnknownTopicOrPartition) {
			missing = append(missing, t)
		} else if fetch.Recreated(t.log.ID, d.TopicID) {
			t.noteDeleted()
		}
		t.mu.Unlock()
	}
	return missing
}

// noteDeleted sets the last word on the topic aside for storeDeletions. The caller holds the lock.
func (t *topic) noteDeleted() {
	if t.log.Partitions != nil {
		t.deleted = append(t.deleted, t.log)
		t.log.Partitions = nil
	}
}

// storeDeletions stores the losses of the missing topics, and of those that were noted as deleted before. What fails is left for next time.
func (m *member) storeDeletions(ctx context.Context, missing []*topic) {
	for _, t := range m.allTopics() {
		t.mu.Lock()
		if slices.Contains(missing, t) {
			t.noteDeleted()
		}
		deleted := t.deleted
		t.mu.Unlock()
		for _, log := range deleted {
			if err := m.storeDeletion(ctx, log); err != nil {
				m.Log.Warn("could not store what was lost with a deleted topic", zap.String("topic", t.name), zap.Error(err))
				break
			}
			t.mu.Lock()
			t.deleted = t.deleted[1:]
			t.mu.Unlock()
		}
	}
}

// storeDeletion stores the offsets that a topic was last seen to have, and that no member had stored.
func (m *member) storeDeletion(ctx context.Context, log fetch.Log) error {
	stream, err := m.Stream(ctx, log)
	if err != nil {
		return err
	}
	stored, err := m.Checkpoints(ctx, stream)
	if err != nil {
		return err
	}
	var losses []sink.Loss
	for _, table := range stored.Tables {
		for id, checkpoint := range table.Partitions {
			if end := log.Partitions[id].End; checkpoint.Offset < end {
				losses = append(losses, sink.Loss{
					Table: table.Name, Topic: log.Name, TopicID: stream.TopicID, Partition: id,
					From: checkpoint.Offset, To: end, Cause: sink.LostWithTopic,
				})
			}
		}
	}
	if err := m.DB.SaveLosses(ctx, stream.Group, losses); err != nil {
		return err
	}
	reportLosses(m.Set, losses)
	return nil
}
