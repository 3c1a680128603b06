package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"oncesink/internal/kafka"
	"oncesink/internal/position"
)

// commitEvery spaces commits. The checkpoint, not the commit, decides where reading resumes.
const commitEvery = 250 * time.Millisecond

// metadataFormat is the metadata of our commits: topic id, origin id, origin
// offset, and the committed offset again. A tool that moves the offset and
// copies the metadata thus makes a commit that is not ours.
const metadataFormat = "oncesink/1 %x %s %d %d"

// commit is a partition's committed offset in Kafka.
type commit struct {
	position.Position
	// ours is set, with the origin and the topic's id, when oncesink made the commit.
	ours    bool
	origin  position.Origin
	topicID [16]byte
}

func formatMetadata(topicID [16]byte, c position.Checkpoint) string {
	return fmt.Sprintf(metadataFormat, topicID[:], c.Origin.ID, c.Origin.Offset, c.Offset)
}

// originID is what an origin's id may look like. It goes into Postgres and the log.
var originID = regexp.MustCompile(`^[0-9A-Za-z]{1,32}$`)

// parseCommit takes a commit for ours only if we would have written exactly this metadata.
func parseCommit(at position.Position, metadata string) commit {
	var id []byte
	var origin position.Origin
	_, err := fmt.Sscanf(metadata, metadataFormat, &id, &origin.ID, &origin.Offset, new(int64))
	if err != nil || len(id) != 16 || origin.Offset < 0 || !originID.MatchString(origin.ID) ||
		metadata != formatMetadata([16]byte(id), position.Checkpoint{Origin: origin, Position: at}) {
		return commit{Position: at}
	}
	return commit{Position: at, ours: true, origin: origin, topicID: [16]byte(id)}
}

// readCommits returns the group's commits for a topic, by partition.
func readCommits(ctx context.Context, client *kgo.Client, group, topic string) (map[int32]commit, error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	fetched, err := kadm.NewClient(client).FetchOffsets(ctx, group)
	if errors.Is(err, kerr.GroupIDNotFound) {
		err = nil
	}
	commits := map[int32]commit{}
	for id, o := range fetched[topic] {
		err = errors.Join(err, o.Err)
		if o.At >= 0 {
			commits[id] = parseCommit(position.Position{Offset: o.At, Epoch: o.LeaderEpoch}, o.Metadata)
		}
	}
	if err != nil {
		return nil, blame(Kafka, fmt.Errorf("read the group's offsets: %w", kafka.Explain(err)))
	}
	return commits, nil
}

// commitProgress commits whenever Postgres has.
func (m *member) commitProgress() {
	turn := m.newTask("the commit loop", 0)
	var failingSince time.Time
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-m.advanced:
		}
		turn.begin()
		ctx, cancel := context.WithTimeout(m.ctx, handOverTimeout)
		if err := m.commit(ctx); err == nil {
			failingSince = time.Time{}
			m.holds.set(commitSubject, Kafka, nil)
		} else {
			m.log.Debug("commit failed", zap.Error(err))
			m.advanced.send()
			// A rebalance refuses commits too, but not for this long.
			if failingSince = cmp.Or(failingSince, time.Now()); time.Since(failingSince) >= kafkaTimeout {
				m.holds.set(commitSubject, Kafka, err)
			}
		}
		cancel()
		turn.end()
		sleep(m.ctx, commitEvery)
	}
}

// commit sends Kafka the stored positions that it does not have yet.
func (m *member) commit(ctx context.Context) error { return m.commitTopics(ctx, m.allTopics()...) }

func (m *member) commitTopics(ctx context.Context, topics ...*topic) error {
	m.committing.Lock()
	defer m.committing.Unlock()
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = m.cfg.Kafka.Group
	// The generation is read before the partitions are, so the broker refuses the
	// commit if any of them has since gone to another member.
	req.MemberID, req.Generation = m.client.GroupMetadata()
	if id := m.cfg.Kafka.InstanceID; id != "" {
		req.InstanceID = &id
	}
	sent := map[topicPartition]uncommitted{}
	for _, t := range topics {
		offsets := kmsg.OffsetCommitRequestTopic{Topic: t.name}
		for _, u := range t.uncommitted() {
			p := kmsg.NewOffsetCommitRequestTopicPartition()
			p.Partition, p.Offset, p.LeaderEpoch = u.Partition, u.Offset, u.Epoch
			p.Metadata = new(formatMetadata(u.stream.TopicID, u.Checkpoint))
			offsets.TopicID, offsets.Partitions = u.stream.BrokerID, append(offsets.Partitions, p)
			sent[topicPartition{t.name, u.Partition}] = u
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
			} else if u, ok := sent[topicPartition{t.Topic, p.Partition}]; ok {
				u.done()
			}
		}
	}
	return kafka.Explain(err)
}
