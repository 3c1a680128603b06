package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"oncesink/config"
	"oncesink/internal/kafka"
	"oncesink/internal/position"
	"oncesink/sink"
)

// Move is what a reset does to one partition.
type Move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// From is where the group would have read on.
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Reset is a move of the group that has been worked out and not yet made.
type Reset struct {
	Moves []Move

	consumer *Consumer
	claims   []sink.Claim
}

// PlanReset works out how the group moves to sel.To. It writes nothing.
func (c *Consumer) PlanReset(ctx context.Context, sel Selection) (*Reset, error) {
	reader, err := c.newReader()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	topics, err := reader.selectedTopics(ctx, sel)
	if err != nil {
		return nil, err
	}
	reset := &Reset{consumer: c}
	var highest int64
	for _, topic := range topics {
		log, err := readWholeLog(ctx, reader.client, topic)
		if err != nil {
			return nil, err
		}
		if err := reset.addTopic(ctx, reader, log, sel); err != nil {
			return nil, err
		}
		for _, r := range log.partitions {
			highest = max(highest, r.end)
		}
	}
	for _, id := range sel.Partitions {
		if !slices.ContainsFunc(reset.Moves, func(m Move) bool { return m.Partition == id }) {
			return nil, badSelection("there is no partition %d", id)
		}
	}
	if sel.To.kind == boundOffset && sel.To.offset > highest {
		return nil, badSelection("a number is an offset, and no partition has reached %d (the highest ends at %d); "+
			"write a time as 2026-03-01T09:30:00Z, and the end as latest", sel.To.offset, highest)
	}
	return reset, nil
}

func (r *Reset) addTopic(ctx context.Context, reader *Reader, log topicLog, sel Selection) error {
	c := r.consumer
	tables := currentTables(c.routesOf(log.name))
	f, err := c.readFacts(ctx, reader.client, log, tables, c.cfg.Kafka.Start)
	if err != nil {
		return err
	}
	if f.newGroup() && len(sel.Partitions) > 0 {
		return badSelection("the group has never read %s, so all of its partitions must be placed: leave out --partition", log.name)
	}
	if err := c.db.CheckClaimable(ctx, f.stream, tables); err != nil {
		return err
	}
	targets, err := log.startOffsets(ctx, reader.client, config.Start{Latest: sel.To.kind == boundLatest, Time: sel.To.time})
	if err != nil {
		return err
	}
	claim := sink.Claim{Stream: f.stream, Tables: tables, Seen: f.stored}
	for id := range log.count {
		if !sel.has(id) {
			continue
		}
		held, to := log.partitions[id], targets[id]
		if sel.To.kind == boundOffset {
			to = min(max(sel.To.offset, held.start), held.end)
		}
		now := f.resolve(id, notTruncated)
		r.Moves = append(r.Moves, Move{Topic: log.name, Partition: id, From: now.Offset, To: to})
		if f.newGroup() {
			claim.Checkpoints = append(claim.Checkpoints, position.Begin(id, to))
			continue
		}
		claim.Checkpoints = append(claim.Checkpoints, now.ResetTo(to))
		claim.Losses = append(claim.Losses, f.losses(tables, id)...)
	}
	r.claims = append(r.claims, claim)
	return nil
}

// Apply makes the moves, topic by topic. Kafka comes first, since it refuses them while the group has members.
func (r *Reset) Apply(ctx context.Context) error {
	c := r.consumer
	reader, err := c.newReader()
	if err != nil {
		return err
	}
	defer reader.Close()
	if err := c.db.Migrate(ctx); err != nil {
		return err
	}
	for _, claim := range r.claims {
		if err := commitFromOutside(ctx, kadm.NewClient(reader.client), claim); err != nil {
			return fmt.Errorf("topic %s was not reset: %w", claim.Stream.Topic, err)
		}
		// Until Postgres has it too, the group takes the reset for one that a restore has undone, and misses nothing.
		if err := c.db.Claim(context.WithoutCancel(ctx), claim); err != nil {
			return fmt.Errorf("the reset of topic %s reached Kafka and not Postgres; run it again: %w", claim.Stream.Topic, err)
		}
		c.reportLosses(claim.Losses)
	}
	return nil
}

func commitFromOutside(ctx context.Context, admin *kadm.Client, claim sink.Claim) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	var offsets kadm.Offsets
	for _, c := range claim.Checkpoints {
		offsets.Add(kadm.Offset{
			Topic: claim.Stream.Topic, Partition: c.Partition, At: c.Offset, LeaderEpoch: c.Epoch,
			Metadata: formatMetadata(claim.Stream.TopicID, c),
		})
	}
	answers, err := admin.CommitOffsets(ctx, claim.Stream.Group, offsets)
	if err == nil {
		err = answers.Error()
	}
	for _, active := range []error{kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.StaleMemberEpoch} {
		if errors.Is(err, active) {
			return errors.New("the group has members; stop them first (one with kafka.instance_id stays until its session times out)")
		}
	}
	return kafka.Explain(err)
}
