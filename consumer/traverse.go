package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"oncesink/internal/position"
	"oncesink/sink"
)

// Progress is told how much work there is, and how much of it is done.
type Progress interface {
	Start(label string, total int64)
	Add(done int64)
}

type processFunc = func(context.Context, *batch) error

// traversal takes a scope through the pipeline once, and reads on after an outage.
type traversal struct {
	*Reader
	scope    *Scope
	label    string
	progress Progress
	process  processFunc
	// group names the checkpoints that keep the position. Without it, only reached does.
	group string

	// reached is where each range's last cursor got to.
	reached map[topicPartition]int64
	started bool
	// resumed is set when the checkpoints of an earlier process were found.
	resumed bool
}

func (t *traversal) run(ctx context.Context) error {
	t.reached = map[topicPartition]int64{}
	return t.consumer.persist(ctx, t.pass)
}

// runAgain is run for a scope that has been read, whose records are counted already.
func (t *traversal) runAgain(ctx context.Context) error {
	outside := t.scope.OutsideTimes
	defer func() { t.scope.OutsideTimes = outside }()
	return t.run(ctx)
}

// pass reads what is left of the scope, until that is done or anything fails.
func (t *traversal) pass(ctx context.Context) (moved bool, err error) {
	var cursors []*cursor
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
			total += max(c.end-c.start.Offset, 0)
		}
		t.progress.Start(t.label, total)
		t.started = true
	}
	var outside, empty atomic.Int64
	err = t.consumer.readToEnd(ctx, cursors, func(ctx context.Context, b *batch) error {
		read := len(b.records)
		b.records = slices.DeleteFunc(b.records, func(r *kgo.Record) bool { return !t.scope.Selection.includes(r.Timestamp) })
		if err := t.process(ctx, b); err != nil {
			return err
		}
		outside.Add(int64(read - len(b.records)))
		empty.Add(-int64(read))
		for _, a := range b.advances {
			empty.Add(a.To.Offset - a.From.Offset)
			t.progress.Add(a.To.Offset - a.From.Offset)
		}
		return nil
	})
	t.scope.OutsideTimes += outside.Load()
	t.scope.gaps = t.scope.gaps || empty.Load() > 0
	for _, c := range cursors {
		partition := topicPartition{c.stream.Topic, c.start.Partition}
		moved = moved || c.stored.Offset > max(c.start.Offset, t.reached[partition])
		t.reached[partition] = max(c.stored.Offset, t.reached[partition])
	}
	return moved, err
}

// open returns cursors for the ranges of one topic.
func (t *traversal) open(ctx context.Context, ranges []Range) ([]*cursor, error) {
	log, err := readWholeLog(ctx, t.client, ranges[0].Topic)
	if err != nil {
		return nil, err
	}
	if log.id != ranges[0].TopicID {
		return nil, blame(Kafka, fmt.Errorf("topic %s: %w", log.name, errTopicRecreated))
	}
	for _, r := range t.consumer.routesOf(log.name) {
		if _, err := r.reload(ctx); err != nil {
			return nil, blame(Postgres, err)
		}
	}
	stream, err := t.consumer.stream(ctx, log)
	if err != nil {
		return nil, err
	}
	stream.Group = t.group
	var starts []position.Checkpoint
	if t.group == "" {
		for _, r := range ranges {
			starts = append(starts, t.startAt(log, r, max(r.From, t.reached[topicPartition{r.Topic, r.Partition}])))
		}
	} else if starts, err = t.claim(ctx, stream, log, ranges); err != nil {
		return nil, err
	}
	cursors := make([]*cursor, len(ranges))
	for i, r := range ranges {
		cursors[i] = newCursor(stream, starts[i], min(r.To, log.partitions[r.Partition].end), nil)
	}
	return cursors, nil
}

// startAt starts a range at an offset, or behind it if retention has been there since.
func (t *traversal) startAt(log topicLog, r Range, offset int64) position.Checkpoint {
	gone := Range{r.Topic, r.TopicID, r.Partition, offset, min(log.partitions[r.Partition].start, r.To)}
	if gone.Len() == 0 {
		return position.Begin(r.Partition, offset)
	}
	t.scope.Overtaken = true
	known := func(other Range) bool {
		return other.Topic == gone.Topic && other.Partition == gone.Partition && other.To >= gone.To
	}
	if !slices.ContainsFunc(t.scope.Removed, known) {
		t.scope.Removed = append(t.scope.Removed, gone)
	}
	return position.Begin(r.Partition, gone.To)
}

// claim starts each range at its lowest checkpoint, under a new origin: of two
// processes that share the checkpoints, only the later one can write.
func (t *traversal) claim(ctx context.Context, stream position.Stream, log topicLog, ranges []Range) ([]position.Checkpoint, error) {
	claim := sink.Claim{Stream: stream, Tables: currentTables(t.consumer.routesOf(log.name))}
	var err error
	if claim.Seen, err = t.consumer.db.Checkpoints(ctx, stream, claim.Tables); err != nil {
		return nil, blame(Postgres, err)
	}
	for _, r := range ranges {
		offset := int64(noEnd)
		for _, table := range claim.Seen.Tables {
			checkpoint, found := table[r.Partition]
			if !found {
				checkpoint.Offset = r.From
			}
			offset = min(offset, checkpoint.Offset)
		}
		t.resumed = t.resumed || !t.started && offset != r.From
		claim.Checkpoints = append(claim.Checkpoints, t.startAt(log, r, offset))
	}
	return claim.Checkpoints, blame(Postgres, t.consumer.db.Claim(ctx, claim))
}

// persist repeats an attempt through outages. It gives up when the cause needs
// a person, or when nothing has moved for outagePatience.
func (c *Consumer) persist(ctx context.Context, attempt func(context.Context) (moved bool, err error)) error {
	var since time.Time
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		moved, err := attempt(ctx)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case !mayPass(err):
			return err
		case moved || since.IsZero():
			since, pause = time.Now(), firstRetry
			c.log.Warn("interrupted; trying again", zap.Error(err))
		case time.Since(since) > outagePatience:
			return fmt.Errorf("gave up after %s: %w", outagePatience, err)
		}
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// mayPass reports whether a failure can end by itself.
func mayPass(err error) bool {
	if hold, ok := errors.AsType[*HoldError](err); !ok || hold.Dependency == Postgres {
		return sink.Transient(err)
	}
	_, tooLarge := errors.AsType[*kgo.ErrDecompressTooLarge](err)
	refusal, refused := errors.AsType[*kerr.Error](err)
	refused = refused && !refusal.Retriable && !errors.Is(err, kerr.OffsetOutOfRange)
	return !tooLarge && !refused && !errors.Is(err, errTopicRecreated) && !errors.Is(err, errStalled)
}
