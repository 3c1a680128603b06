package repair

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/hold"
	"oncesink/internal/position"
	"oncesink/sink"
)

// Progress is told how much work there is, and how much of it is done.
type Progress interface {
	Start(label string, total int64)
	Add(done int64)
}

type processFunc = func(context.Context, *fetch.Batch) error

// traversal takes a scope through the pipeline once, and reads on after an outage.
type traversal struct {
	*Repairer
	scope    *Scope
	label    string
	progress Progress
	process  processFunc
	// group names the checkpoints that keep the position. Without it, only reached does.
	group string

	// reached is where each range's last cursor got to.
	reached map[fetch.TopicPartition]int64
	// flows last from pass to pass, and with them the batch size that has been found to fit.
	flows map[string]*fetch.Flow
	// outside counts the records that were passed over for their times, and empty the offsets that held none.
	outside, empty atomic.Int64
	started        bool
	// resumed is set when the checkpoints of an earlier process were found.
	resumed bool
}

func (t *traversal) run(ctx context.Context) error {
	t.reached, t.flows = map[fetch.TopicPartition]int64{}, map[string]*fetch.Flow{}
	return t.persist(ctx, t.pass)
}

// runAgain is run for a scope that has been read, whose records are counted already.
func (t *traversal) runAgain(ctx context.Context) error {
	outside := t.scope.OutsideTimes
	defer func() { t.scope.OutsideTimes = outside }()
	return t.run(ctx)
}

// pass reads what is left of the scope, until that is done or anything fails.
func (t *traversal) pass(ctx context.Context) (moved bool, err error) {
	var cursors []*fetch.Cursor
	for rest := t.scope.Ranges; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].Topic == rest[0].Topic {
			n++
		}
		opened, err := t.open(ctx, rest[:n])
		if err != nil {
			return false, err
		}
		cursors, rest = append(cursors, opened...), rest[n:]
	}
	if !t.started {
		var total int64
		for _, c := range cursors {
			total += max(c.End-c.Start.Offset, 0)
		}
		t.progress.Start(t.label, total)
		t.started = true
	}
	err = t.reader.ReadToEnd(ctx, cursors)
	t.scope.OutsideTimes += t.outside.Swap(0)
	t.scope.gaps = t.scope.gaps || t.empty.Load() > 0
	for _, c := range cursors {
		partition := fetch.TopicPartition{Topic: c.Stream.Topic, Partition: c.Start.Partition}
		moved = moved || c.Stored.Offset > max(c.Start.Offset, t.reached[partition])
		t.reached[partition] = max(c.Stored.Offset, t.reached[partition])
	}
	return moved, err
}

// processSelected hands on a batch's records that lie within the selection's times.
func (t *traversal) processSelected(ctx context.Context, b *fetch.Batch) error {
	read := len(b.Records)
	b.Records = slices.DeleteFunc(b.Records, func(r *kgo.Record) bool { return !t.scope.Selection.includes(r.Timestamp) })
	if err := t.process(ctx, b); err != nil {
		return err
	}
	t.outside.Add(int64(read - len(b.Records)))
	t.empty.Add(-int64(read))
	for _, a := range b.Advances {
		t.empty.Add(a.To.Offset - a.From.Offset)
		t.progress.Add(a.To.Offset - a.From.Offset)
	}
	return nil
}

// open returns cursors for the ranges of one topic.
func (t *traversal) open(ctx context.Context, ranges []fetch.Range) ([]*fetch.Cursor, error) {
	log, err := fetch.ReadWholeLog(ctx, t.Client(), ranges[0].Topic)
	if err != nil {
		return nil, err
	}
	if log.ID != ranges[0].TopicID {
		return nil, hold.Blame(hold.Kafka, fmt.Errorf("topic %s: %w", log.Name, fetch.ErrTopicRecreated))
	}
	for _, r := range t.Of(log.Name) {
		if _, err := r.Reload(ctx); err != nil {
			return nil, hold.Blame(hold.Postgres, err)
		}
	}
	stream, err := t.Stream(ctx, log)
	if err != nil {
		return nil, err
	}
	stream.Group = t.group
	var starts []position.Checkpoint
	if t.group == "" {
		for _, r := range ranges {
			starts = append(starts, t.startAt(log, r, max(r.From, t.reached[fetch.TopicPartition{Topic: r.Topic, Partition: r.Partition}])))
		}
	} else if starts, err = t.claim(ctx, stream, log, ranges); err != nil {
		return nil, err
	}
	if flow := t.flows[log.Name]; flow == nil || flow.Stream != stream {
		t.flows[log.Name] = route.NewFlow(stream, t.Of(log.Name), t.processSelected)
	}
	cursors := make([]*fetch.Cursor, len(ranges))
	for i, r := range ranges {
		cursors[i] = fetch.NewCursor(t.flows[log.Name], starts[i], min(r.To, log.Partitions[r.Partition].End), nil)
	}
	return cursors, nil
}

// startAt starts a range at an offset, or behind it if retention has been there since.
func (t *traversal) startAt(log fetch.Log, r fetch.Range, offset int64) position.Checkpoint {
	gone := fetch.Range{Topic: r.Topic, TopicID: r.TopicID, Partition: r.Partition, From: offset, To: min(log.Partitions[r.Partition].Start, r.To)}
	if gone.Len() == 0 {
		return position.Begin(r.Partition, offset)
	}
	t.scope.Overtaken = true
	known := func(other fetch.Range) bool {
		return other.Topic == gone.Topic && other.Partition == gone.Partition && other.To >= gone.To
	}
	if !slices.ContainsFunc(t.scope.Removed, known) {
		t.scope.Removed = append(t.scope.Removed, gone)
	}
	return position.Begin(r.Partition, gone.To)
}

// claim starts each range at its lowest checkpoint, under a new origin: of two
// processes that share the checkpoints, only the later one can write.
func (t *traversal) claim(ctx context.Context, stream position.Stream, log fetch.Log, ranges []fetch.Range) ([]position.Checkpoint, error) {
	stored, err := t.Checkpoints(ctx, stream)
	if err == nil {
		err = t.RefuseReplaced(ctx, stored.Tables...)
	}
	if err != nil {
		return nil, err
	}
	claim := sink.NewClaim(stream, stored)
	starts := make([]position.Checkpoint, len(ranges))
	for i, r := range ranges {
		offset := r.From
		if lowest, _ := stored.Lowest(r.Partition); stored.Everywhere(r.Partition) {
			offset = lowest.Offset
		}
		t.resumed = t.resumed || !t.started && offset != r.From
		starts[i] = t.startAt(log, r, offset)
		for table := range stored.Tables {
			claim.Set(table, starts[i])
		}
	}
	return starts, hold.Blame(hold.Postgres, t.DB.Claim(ctx, claim))
}
