package route

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"

	"oncesink/consumer/fetch"
	"oncesink/internal/decode"
	"oncesink/internal/hold"
	"oncesink/internal/position"
	"oncesink/sink"
)

// Store is the whole life of a batch: decode, mark, write, publish. The caller commits its offsets afterwards.
//
// Each route's table is a target with a checkpoint and a transaction of its own, so one that fails keeps
// none of the others from its rows: the error is then a *PartialError. Decoding and marking overlap with
// the write of the previous batch; marks and writes keep the order of the partitions.
func Store(ctx context.Context, b *fetch.Batch, routes []*Route) error {
	targets := newTargets(b.Stream, b.Records, routes)
	defer targets.release()
	for i, t := range targets {
		t.skipStored(b, i)
	}
	targets.decode(ctx)

	b.AwaitTurnToMark()
	targets.each(ctx, (*target).mark)
	b.DoneMarking()

	if err := b.AwaitPrevious(); err != nil {
		return err
	}
	targets.each(ctx, (*target).write)
	targets.each(ctx, (*target).publish)
	return targets.failure()
}

// Retry takes dead letters through the same steps. Each is removed in the transaction that settles its record.
func (r *Route) Retry(ctx context.Context, stream position.Stream, letters []sink.Letter) error {
	_, err := r.retry(ctx, stream, letters, false)
	return err
}

// retry returns the number of letters that it removed. With healing, nobody has asked for it, and nobody hears of those that stay.
func (r *Route) retry(ctx context.Context, stream position.Stream, letters []sink.Letter, healing bool) (settled int, err error) {
	records := make([]*kgo.Record, len(letters))
	for i, letter := range letters {
		records[i] = letter.Record
	}
	targets := newTargets(stream, records, []*Route{r})
	defer targets.release()
	t := targets[0]
	t.Retried, t.Healing = letters, healing
	targets.decode(ctx)
	if !healing { // most of these keys get no row, and their marks would mislead the live batches
		targets.each(ctx, (*target).mark)
	}
	targets.each(ctx, (*target).write)
	targets.each(ctx, (*target).publish)
	return len(letters) - t.rejected, targets.failure()
}

// decode turns the records into each target's rows, rejections and skips.
// A record is parsed once for all the targets that read it in the same way.
func (all targets) decode(ctx context.Context) {
	began := time.Now()
	for readers, group := range all.byFormat() {
		reader := readers.Get().(*decode.Reader)
		for _, t := range group {
			t.beginRows()
		}
		for _, record := range group[0].records {
			reader.Reset(record)
			for _, t := range group {
				t.addRow(ctx, reader)
			}
		}
		readers.Put(reader)
	}
	for _, t := range all {
		t.endRows()
		t.route.stats.timed("decode", began)
	}
}

// addRow encodes the reader's record for the table.
func (t *target) addRow(ctx context.Context, reader *decode.Reader) {
	record := reader.Record()
	if t.err != nil || t.stored != nil && t.has(record) {
		return
	}
	t.read++
	start := len(t.rows)
	var err error
	if t.rows, err = t.encoder.AppendRead(ctx, t.rows, reader); err == nil {
		t.Changes = append(t.Changes, sink.Change{Effect: t.encoder.Effect(), Record: record, Row: t.rows[start:]})
	} else if rejected, ok := errors.AsType[*decode.RejectError](err); ok {
		t.Rejected = append(t.Rejected, sink.Rejection{
			Record: record, Code: sink.CodeDecode, Column: rejected.Column, Reason: rejected.Error(),
		})
	} else if errors.Is(err, decode.ErrSkip) {
		t.skipped++
	} else {
		t.err = hold.Blame(hold.Registry, err)
	}
}

// mark asks Redis which keys it has seen. No answer is no failure: it only changes the way of writing.
func (t *target) mark(ctx context.Context) error {
	if t.route.cache == nil || !t.table.writer.WantsMarks() || t.Keys() == 0 {
		return nil
	}
	defer t.route.stats.timed("mark", time.Now())
	t.digests = t.digests[:0]
	for i := range t.Keys() {
		t.digests = append(t.digests, xxh3.Hash(t.Key(i)))
	}
	t.marks = t.route.cache.Mark(ctx, t.table.KeySpaceID(), t.digests)
	t.route.stats.marked(t.Keys(), t.marks)
	return nil
}

// write commits the rows, the dead letters, the outbox's messages and the checkpoints in one transaction.
func (t *target) write(ctx context.Context) error {
	if len(t.Advances) == 0 && len(t.Retried) == 0 {
		return nil // the table has had all of the batch
	}
	defer t.route.stats.timed("write", time.Now())
	defer t.marks.Release() // younger batches wait for the rows, not for Kafka
	var marks *sink.Marks
	if t.marks != nil {
		marks = &sink.Marks{Seen: t.marks.Seen, Lock: t.marks}
	}
	result, err := t.table.writer.Write(ctx, &t.Batch, marks)
	if errors.Is(err, sink.ErrTableChanged) {
		if err = t.decodeAgain(ctx); err == nil {
			result, err = t.table.writer.Write(ctx, &t.Batch, nil)
		}
	}
	if err != nil {
		return BlamePostgres(err)
	}
	t.outbox, t.rejected = result.Outbox, len(result.Rejected)
	if t.Healing {
		t.route.stats.healed(t.read - t.rejected)
	} else {
		t.route.stats.committed(t.read, t.skipped, result)
	}
	return nil
}

// decodeAgain makes the rows anew, for a table that has changed since they were made.
func (t *target) decodeAgain(ctx context.Context) error {
	if _, err := t.route.Reload(ctx); err != nil {
		return err
	}
	targets{t}.decode(ctx)
	return t.err
}

// publish sends Kafka the outcomes and dead letters that the write left in the outbox.
func (t *target) publish(ctx context.Context) error { return t.route.deliver(ctx, t.outbox) }
