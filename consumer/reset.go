package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"oncesink/consumer/fetch"
	"oncesink/consumer/repair"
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

	repairer *repair.Repairer
	claims   []*sink.Claim
}

// PlanReset works out how the group moves to sel.To. It writes nothing.
func PlanReset(ctx context.Context, c *repair.Repairer, sel repair.Selection) (*Reset, error) {
	logs, err := c.SelectedLogs(ctx, sel, sel.To)
	if err != nil {
		return nil, err
	}
	reset := &Reset{repairer: c}
	for _, log := range logs {
		if err := reset.addTopic(ctx, log, sel); err != nil {
			return nil, err
		}
	}
	return reset, nil
}

func (r *Reset) addTopic(ctx context.Context, log fetch.Log, sel repair.Selection) error {
	c := r.repairer
	tables := everyTable(c.Of(log.Name))
	f, err := readFacts(ctx, c.Set, c.Client(), log, c.Config.Kafka.Start)
	if err != nil {
		return err
	}
	if f.newGroup() && len(sel.Partitions) > 0 {
		return repair.BadSelection("the group has never read %s, so all of its partitions must be placed: leave out --partition", log.Name)
	}
	if err := c.RefuseReplaced(ctx, f.stored.Tables...); err != nil {
		return err
	}
	targets, err := c.Target(ctx, log, sel.To)
	if err != nil {
		return err
	}
	claim := sink.NewClaim(f.stream, f.stored)
	for id := range log.Count {
		if !sel.Has(id) {
			continue
		}
		now := f.resolve(id, tables, notTruncated)
		r.Moves = append(r.Moves, Move{Topic: log.Name, Partition: id, From: now.lowest.Offset, To: targets[id]})
		to := now.checkpointAt(now.lowest).ResetTo(targets[id])
		if f.newGroup() {
			to = position.Begin(id, targets[id])
		}
		now.origin, now.tables = to.Origin, slices.Repeat([]position.Position{to.Position}, len(tables))
		f.add(claim, now, tables)
	}
	r.claims = append(r.claims, claim)
	return nil
}

// Apply makes the moves, topic by topic. Kafka comes first, since it refuses them while the group has members.
func (r *Reset) Apply(ctx context.Context) error {
	c := r.repairer
	if err := c.DB.Migrate(ctx); err != nil {
		return err
	}
	for _, claim := range r.claims {
		if len(claim.Checkpoints[0]) == 0 {
			continue // the topic has none of the chosen partitions
		}
		if err := commitFromOutside(ctx, kadm.NewClient(c.Client()), claim); err != nil {
			return fmt.Errorf("topic %s was not reset: %w", claim.Stream.Topic, err)
		}
		// Until Postgres has it too, the group takes the reset for one that a restore has undone, and misses nothing.
		if err := c.DB.Claim(context.WithoutCancel(ctx), claim); err != nil {
			return fmt.Errorf("the reset of topic %s reached Kafka and not Postgres; run it again: %w", claim.Stream.Topic, err)
		}
		reportLosses(c.Set, claim.Losses)
	}
	return nil
}

func commitFromOutside(ctx context.Context, admin *kadm.Client, claim *sink.Claim) error {
	ctx, cancel := context.WithTimeout(ctx, kafka.Timeout)
	defer cancel()
	var offsets kadm.Offsets
	for _, c := range claim.Checkpoints[0] {
		offsets.Add(kadm.Offset{
			Topic: claim.Stream.Topic, Partition: c.Partition, At: c.Offset, LeaderEpoch: c.Epoch,
			Metadata: kafka.CommitMetadata(claim.Stream.TopicID, c),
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
