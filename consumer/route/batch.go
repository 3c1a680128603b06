package route

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"

	"oncesink/consumer/fetch"
	"oncesink/dedupe"
	"oncesink/internal/decode"
	"oncesink/internal/hold"
	"oncesink/internal/mapping"
	"oncesink/internal/position"
	"oncesink/sink"
)

// Store is the life of a batch. Decoding and marking overlap with the write of
// the previous batch; marks and writes keep the order of the partitions.
func (c *Set) Store(ctx context.Context, b *fetch.Batch) error {
	var loads []*TableBatch
	for _, r := range c.Of(b.Stream.Topic) {
		l := r.NewTableBatch(b.Stream, b.Records, b.Advances)
		defer l.Close()
		if err := l.decode(ctx); err != nil {
			return err
		}
		loads = append(loads, l)
	}

	b.AwaitTurnToMark()
	for _, l := range loads {
		l.mark(ctx)
	}
	b.DoneMarking()

	if err := b.AwaitPrevious(); err != nil {
		return err
	}
	for _, l := range loads {
		if err := l.write(ctx); err != nil {
			return err
		}
	}
	return nil
}

// TableBatch is a batch on its way into one route's table.
type TableBatch struct {
	route   *Route
	records []*kgo.Record
	table   *plannedTable
	sink.Batch
	skipped int
	marks   *dedupe.Marks
	// rows backs the entries' rows.
	rows    []byte
	digests []uint64
}

var tableBatches = sync.Pool{New: func() any { return new(TableBatch) }}

func (r *Route) NewTableBatch(stream position.Stream, records []*kgo.Record, advances []position.Advance) *TableBatch {
	l := tableBatches.Get().(*TableBatch)
	l.route, l.records, l.Stream, l.Advances = r, records, stream, advances
	l.Quiet = stream.Group != r.Group // a replay reads under a group of its own, and answers nobody
	return l
}

// Close releases the load's lock and recycles its buffers.
func (l *TableBatch) Close() {
	l.marks.Release()
	clear(l.Entries)
	l.Retried = nil
	l.route, l.records, l.table, l.marks, l.Rejected = nil, nil, nil, nil, nil
	tableBatches.Put(l)
}

// decode turns the records into rows, rejections and skips.
func (l *TableBatch) decode(ctx context.Context) error {
	defer l.route.stats.timed("decode", time.Now())
	l.table = l.route.table.Load()
	encoder := l.table.encoders.Get().(*mapping.Encoder)
	defer l.table.encoders.Put(encoder)
	encoder.SetTopicID(l.Stream.TopicID)
	l.Entries, l.Rejected, l.skipped, l.rows = l.Entries[:0], nil, 0, l.rows[:0]
	for _, record := range l.records {
		start := len(l.rows)
		var err error
		if l.rows, err = encoder.Append(ctx, l.rows, record); err == nil {
			l.Entries = append(l.Entries, sink.Entry{Record: record, Row: l.rows[start:]})
		} else if rejected, ok := errors.AsType[*decode.RejectError](err); ok {
			l.Rejected = append(l.Rejected, sink.Rejection{Record: record, Code: sink.CodeDecode, Column: rejected.Column, Reason: rejected.Error()})
		} else if errors.Is(err, decode.ErrSkip) {
			l.skipped++
		} else {
			return hold.Blame(hold.Registry, err)
		}
	}
	l.route.stats.decoded(encoder.TakeUnmapped())
	// Rows made before the buffer last grew would keep its old copies alive.
	rest := l.rows
	for i := range l.Entries {
		size := len(l.Entries[i].Row)
		l.Entries[i].Row, rest = rest[:size], rest[size:]
	}
	l.Sort(l.table.Plan.KeyColumns)
	return nil
}

// mark asks Redis which keys it has seen.
func (l *TableBatch) mark(ctx context.Context) {
	if l.route.cache == nil || !l.table.WantsMarks() || l.Keys() == 0 {
		return
	}
	defer l.route.stats.timed("mark", time.Now())
	l.digests = l.digests[:0]
	for i := range l.Keys() {
		l.digests = append(l.digests, xxh3.Hash(l.Key(i)))
	}
	l.marks = l.route.cache.Mark(ctx, l.table.KeySpace(), l.digests)
	l.route.stats.marked(l.Keys(), l.marks)
}

// write commits the load and publishes its messages. If the table has changed, it
// decodes the records again for the new one.
func (l *TableBatch) write(ctx context.Context) error {
	defer l.route.stats.timed("write", time.Now())
	defer l.marks.Release()
	var marks *sink.Marks
	if l.marks != nil {
		marks = &sink.Marks{Seen: l.marks.Seen, Wait: l.marks.Wait, Release: l.marks.Release}
	}
	result, err := l.table.Write(ctx, &l.Batch, marks)
	if errors.Is(err, sink.ErrTableChanged) {
		if _, err = l.route.Reload(ctx); err == nil {
			err = l.decode(ctx)
		}
		if err == nil {
			result, err = l.table.Write(ctx, &l.Batch, nil)
		}
	}
	if err != nil {
		return BlamePostgres(err)
	}
	l.route.stats.committed(len(l.records), l.skipped, result)
	l.marks.Release() // younger batches wait for the rows, not for Kafka
	return l.route.deliver(ctx, result.Parcels)
}

// Retry takes dead letters through the same steps as a batch.
func (r *Route) Retry(ctx context.Context, stream position.Stream, letters []sink.Letter) error {
	records := make([]*kgo.Record, len(letters))
	for i, letter := range letters {
		records[i] = letter.Record
	}
	l := r.NewTableBatch(stream, records, nil)
	defer l.Close()
	l.Retried = letters
	if err := l.decode(ctx); err != nil {
		return err
	}
	l.mark(ctx)
	return l.write(ctx)
}
