package kafka

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/internal/hold"
	"oncesink/internal/position"
)

// Timeout bounds one round of questions to the brokers.
const Timeout = 10 * time.Second

// metadataFormat is the metadata of our commits: topic id, origin id, origin
// offset, and the committed offset again. A tool that moves the offset and
// copies the metadata thus makes a commit that is not ours.
const metadataFormat = "oncesink/1 %x %s %d %d"

// Commit is a partition's committed offset in Kafka.
type Commit struct {
	position.Position
	// Ours is set, with the origin and the topic's id, when oncesink made the commit.
	Ours    bool
	Origin  position.Origin
	TopicID [16]byte
}

// MadeOn is false for a commit of ours on an earlier topic of the stream's name.
func (c Commit) MadeOn(stream position.Stream) bool { return !c.Ours || c.TopicID == stream.TopicID }

// CommitMetadata returns the metadata that goes with the commit of a checkpoint.
func CommitMetadata(topicID [16]byte, c position.Checkpoint) string {
	return fmt.Sprintf(metadataFormat, topicID[:], c.Origin.ID, c.Origin.Offset, c.Offset)
}

// originID is what an origin's id may look like. It goes into Postgres and the log.
var originID = regexp.MustCompile(`^[0-9A-Za-z]{1,32}$`)

// parseCommit takes a commit for ours only if we would have written exactly this metadata.
func parseCommit(at position.Position, metadata string) Commit {
	var id []byte
	var origin position.Origin
	_, err := fmt.Sscanf(metadata, metadataFormat, &id, &origin.ID, &origin.Offset, new(int64))
	if err != nil || len(id) != 16 || origin.Offset < 0 || !originID.MatchString(origin.ID) ||
		metadata != CommitMetadata([16]byte(id), position.Checkpoint{Origin: origin, Position: at}) {
		return Commit{Position: at}
	}
	return Commit{Position: at, Ours: true, Origin: origin, TopicID: [16]byte(id)}
}

// ReadCommits returns the group's commits for a topic, by partition.
func ReadCommits(ctx context.Context, client *kgo.Client, group, topic string) (map[int32]Commit, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	fetched, err := kadm.NewClient(client).FetchOffsets(ctx, group)
	if errors.Is(err, kerr.GroupIDNotFound) {
		err = nil
	}
	commits := map[int32]Commit{}
	for id, o := range fetched[topic] {
		err = errors.Join(err, o.Err)
		if o.At >= 0 {
			commits[id] = parseCommit(position.Position{Offset: o.At, Epoch: o.LeaderEpoch}, o.Metadata)
		}
	}
	if err != nil {
		return nil, hold.Blame(hold.Kafka, fmt.Errorf("read the group's offsets: %w", Explain(err)))
	}
	return commits, nil
}
