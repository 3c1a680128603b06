package consumer

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"oncesink/consumer/fetch"
	"oncesink/internal/hold"
	"oncesink/internal/kafka"
	"oncesink/internal/wake"
)

// commitEvery spaces commits. The checkpoint, not the commit, decides where reading resumes.
const commitEvery = 250 * time.Millisecond

// commitProgress commits whenever Postgres has.
func (m *member) commitProgress() {
	turn := m.watchdog.NewTask("the commit loop", 0)
	var failingSince time.Time
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-m.advanced:
		}
		turn.Begin()
		ctx, cancel := context.WithTimeout(m.ctx, handOverTimeout)
		if err := m.commit(ctx); err == nil {
			failingSince = time.Time{}
			m.holds.set(commitSubject, hold.Kafka, nil)
		} else {
			m.Log.Debug("commit failed", zap.Error(err))
			m.advanced.Send()
			// A rebalance refuses commits too, but not for this long.
			if failingSince = cmp.Or(failingSince, time.Now()); time.Since(failingSince) >= kafka.Timeout {
				m.holds.set(commitSubject, hold.Kafka, err)
			}
		}
		cancel()
		turn.End()
		wake.Sleep(m.ctx, commitEvery)
	}
}

// commit sends Kafka the stored positions that it does not have yet.
func (m *member) commit(ctx context.Context) error { return m.commitTopics(ctx, m.allTopics()...) }

func (m *member) commitTopics(ctx context.Context, topics ...*topic) error {
	m.committing.Lock()
	defer m.committing.Unlock()
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = m.Config.Kafka.Group
	// The generation is read before the partitions are, so the broker refuses the
	// commit if any of them has since gone to another member.
	req.MemberID, req.Generation = m.client.GroupMetadata()
	if id := m.Config.Kafka.InstanceID; id != "" {
		req.InstanceID = &id
	}
	sent := map[fetch.TopicPartition]uncommitted{}
	for _, t := range topics {
		offsets := kmsg.OffsetCommitRequestTopic{Topic: t.name}
		for _, u := range t.uncommitted() {
			p := kmsg.NewOffsetCommitRequestTopicPartition()
			p.Partition, p.Offset, p.LeaderEpoch = u.Partition, u.Offset, u.Epoch
			p.Metadata = new(kafka.CommitMetadata(u.stream.TopicID, u.Checkpoint))
			offsets.TopicID, offsets.Partitions = u.stream.BrokerID, append(offsets.Partitions, p)
			sent[fetch.TopicPartition{Topic: t.name, Partition: u.Partition}] = u
		}
		if len(offsets.Partitions) > 0 {
			req.Topics = append(req.Topics, offsets)
		}
	}
	if len(req.Topics) == 0 {
		return nil
	}
	if req.MemberID == "" || req.Generation < 0 {
		return kerr.UnknownMemberID // the broker would take it for an operator's commit
	}
	resp, err := req.RequestWith(ctx, m.client)
	if err != nil {
		return kafka.Explain(err)
	}
	for _, t := range resp.Topics {
		// Newer brokers answer with the topic's id in place of its name.
		if at := slices.IndexFunc(req.Topics, func(asked kmsg.OffsetCommitRequestTopic) bool { return asked.TopicID == t.TopicID }); t.Topic == "" && at >= 0 {
			t.Topic = req.Topics[at].Topic
		}
		for _, p := range t.Partitions {
			if refusal := kerr.ErrorForCode(p.ErrorCode); refusal != nil {
				err = refusal
			} else if u, ok := sent[fetch.TopicPartition{Topic: t.Topic, Partition: p.Partition}]; ok {
				u.done()
			}
		}
	}
	return kafka.Explain(err)
}
