package route

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/consumer/fetch"
	"oncesink/dedupe"
	"oncesink/internal/hold"
	"oncesink/internal/mapping"
	"oncesink/internal/position"
	"oncesink/sink"
)

// NewFlow returns a flow of a stream's records to the routes' tables, which must have been described.
func NewFlow(stream position.Stream, routes []*Route, process func(context.Context, *fetch.Batch) error) *fetch.Flow {
	flow := &fetch.Flow{Stream: stream, Tables: len(routes), Process: process}
	for _, r := range routes {
		table := r.table.Load()
		flow.Columns += len(table.Plan.Columns)
		flow.Destination += table.Name + ","
	}
	return flow
}

// target is a batch on its way into one route's table.
type target struct {
	route   *Route
	records []*kgo.Record
	// stored has the table's position in the partitions where it is ahead of the batch's start.
	stored map[int32]position.Position
	// err ends the target's part in the batch.
	err error

	table   *Planned
	encoder *mapping.Encoder
	sink.Batch
	// read counts the records that are new to the table, skipped those that make no row, and rejected the dead letters.
	read, skipped, rejected int
	marks                   *dedupe.Marks
	outbox                  []sink.OutboxEntry

	// rows backs the changes' rows.
	rows    []byte
	digests []uint64
}

// targets are those of one batch.
type targets []*target

var targetPool = sync.Pool{New: func() any { return new(target) }}

func newTargets(stream position.Stream, records []*kgo.Record, routes []*Route) targets {
	all := make(targets, len(routes))
	for i, r := range routes {
		t := targetPool.Get().(*target)
		t.route, t.records, t.Stream, t.Spread = r, records, stream, r.spread.Load()
		t.Quiet = stream.Group != r.Group // a replay reads under a group of its own, and answers nobody
		all[i] = t
	}
	return all
}

// release gives up the targets' locks in Redis and recycles their buffers.
func (all targets) release() {
	for _, t := range all {
		t.marks.Release()
		clear(t.Changes)
		t.Advances, t.Rejected, t.Retried, t.Healing = nil, nil, nil, false
		*t = target{Batch: t.Batch, rows: t.rows, digests: t.digests}
		targetPool.Put(t)
	}
}

// each takes the targets that have not failed through a step.
func (all targets) each(ctx context.Context, step func(*target, context.Context) error) {
	for _, t := range all {
		if t.err == nil {
			t.err = step(t, ctx)
		}
	}
}

// byFormat groups the targets by the readers that their records need.
func (all targets) byFormat() map[*sync.Pool]targets {
	groups := map[*sync.Pool]targets{}
	for _, t := range all {
		groups[t.route.readers] = append(groups[t.route.readers], t)
	}
	return groups
}

// PartialError is the failure of some of a batch's tables, while the others have stored it.
type PartialError struct {
	Failed []*Route
	Err    error
}

func (e *PartialError) Error() string { return e.Err.Error() }
func (e *PartialError) Unwrap() error { return e.Err }

func (all targets) failure() error {
	var partial PartialError
	for _, t := range all {
		if t.err != nil && partial.Err == nil {
			partial.Err = t.err
		}
		if t.err != nil {
			partial.Failed = append(partial.Failed, t.route)
		}
	}
	if partial.Err == nil || len(partial.Failed) == len(all) {
		return partial.Err
	}
	return &partial
}

// skipStored moves the checkpoints of the flow's i-th table only through what it has yet to store.
func (t *target) skipStored(b *fetch.Batch, i int) {
	for at, advance := range b.Advances {
		if stands := b.Cursors[at].Stands; stands != nil && stands[i].Offset > advance.From.Offset {
			if t.stored == nil {
				t.stored = map[int32]position.Position{}
			}
			advance.From.Position, t.stored[advance.From.Partition] = stands[i], stands[i]
		}
		if advance.From.Offset < advance.To.Offset {
			t.Advances = append(t.Advances, advance)
		}
	}
}

var errOffsetReused = errors.New("the log was truncated below the table's checkpoint")

// has reports whether the table has stored a record. One from a later leader than the table has seen only has a stored one's offset.
func (t *target) has(record *kgo.Record) bool {
	stored := t.stored[record.Partition]
	if record.Offset >= stored.Offset {
		return false
	}
	if stored.Epoch != position.NoEpoch && record.LeaderEpoch > stored.Epoch {
		t.err = hold.Blame(hold.Kafka, errOffsetReused)
	}
	return true
}

// beginRows starts the rows anew, for the table as it was last described.
func (t *target) beginRows() {
	t.table = t.route.table.Load()
	t.encoder = t.table.encoders.Get().(*mapping.Encoder)
	t.encoder.SetTopicID(t.Stream.TopicID)
	t.Changes, t.Rejected, t.rows = t.Changes[:0], nil, t.rows[:0]
	t.read, t.skipped = 0, 0
}

// endRows puts the rows in key order.
func (t *target) endRows() {
	t.route.stats.decoded(t.encoder.TakeUnmapped())
	t.table.encoders.Put(t.encoder)
	// Rows made before the buffer last grew would keep its old copies alive.
	rest := t.rows
	for i := range t.Changes {
		size := len(t.Changes[i].Row)
		t.Changes[i].Row, rest = rest[:size], rest[size:]
	}
	t.Sort(t.table.Plan.KeyColumns)
}
