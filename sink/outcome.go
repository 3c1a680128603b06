package sink

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/config"
	"oncesink/internal/message"
	"oncesink/internal/position"
)

// fate is what became of one record.
type fate struct {
	// Entry has no row where the record could not be decoded.
	Entry
	outcome   string
	rejection *Rejection
	found     Found
}

// answered is, by partition, the position up to which records that are read again have had their outcomes.
type answered map[int32]position.Position

// covers is false for a record that took an answered one's offset after a log truncation.
func (a answered) covers(r *kgo.Record) bool {
	reached := a[r.Partition]
	return r.Offset < reached.Offset && 0 <= r.LeaderEpoch && r.LeaderEpoch <= reached.Epoch
}

const answeredSQL = `select kafka_partition, answered_offset, answered_epoch from oncesink.checkpoints
	where consumer_group = $1 and topic = $2 and topic_id = $3::uuid and table_name = $4 and kafka_partition = any($5::int[])`

// readAnswered finds nothing for a retry of dead letters, which has no advances and answers all of them.
func (t *Table) readAnswered(ctx context.Context, conn *pgx.Conn, b *Batch) (answered, error) {
	rows, _ := conn.Query(ctx, answeredSQL, b.Stream.Group, b.Stream.Topic, uuidOf(b.Stream.TopicID), t.Name,
		pluck(b.Advances, func(a position.Advance) int32 { return a.From.Partition }))
	all := answered{}
	var partition int32
	var reached position.Position
	_, err := pgx.ForEachRow(rows, []any{&partition, &reached.Offset, &reached.Epoch}, func() error {
		all[partition] = reached
		return nil
	})
	return all, err
}

// fates returns the records that the route answers, in offset order.
func (t *Table) fates(b *Batch, fresh []Entry, rejected []Rejection, before answered) []fate {
	inserted := make(map[*kgo.Record]bool, len(fresh))
	for _, entry := range fresh {
		inserted[entry.Record] = true
	}
	rejections := make(map[*kgo.Record]*Rejection, len(rejected))
	for i := range rejected {
		rejections[rejected[i].Record] = &rejected[i]
	}
	fates := make([]fate, 0, len(b.Entries)+len(b.Rejected))
	for _, entry := range slices.Concat(b.Entries, pluck(b.Rejected, func(r Rejection) Entry { return Entry{Record: r.Record} })) {
		switch rejection := rejections[entry.Record]; {
		case rejection != nil:
			fates = append(fates, fate{Entry: entry, outcome: message.Rejected, rejection: rejection})
		case !inserted[entry.Record] && before.covers(entry.Record):
			// The row that it would be called a duplicate of may be its own.
		case !inserted[entry.Record]:
			fates = append(fates, fate{Entry: entry, outcome: message.Duplicate})
		case t.route.Outcomes.Publish == config.PublishAll:
			fates = append(fates, fate{Entry: entry, outcome: message.Inserted})
		}
	}
	slices.SortStableFunc(fates, func(x, y fate) int {
		return cmp.Or(cmp.Compare(x.Record.Partition, y.Record.Partition), cmp.Compare(x.Record.Offset, y.Record.Offset))
	})
	return fates
}

// firstLookup is how many rows are read before their size is known.
const firstLookup = 64

// packOutcomes reads the stored rows, about a parcel's worth at a time, and answers the records.
func (t *Table) packOutcomes(ctx context.Context, p *packer, b *Batch, fresh []Entry, rejected []Rejection) error {
	before, err := t.readAnswered(ctx, p.conn, b)
	if err != nil {
		return err
	}
	fates := t.fates(b, fresh, rejected, before)
	for n, widest := firstLookup, 1; len(fates) > 0; n = max(parcelBytes/widest, firstLookup) {
		some := fates[:min(n, len(fates))]
		fates = fates[len(some):]
		if err := t.findRows(ctx, p.conn, some); err != nil {
			return err
		}
		for i := range some {
			answer, err := t.answer(&some[i])
			if err == nil {
				err = p.add(ctx, some[i].Record, answer)
			}
			if err != nil {
				return err
			}
			widest, some[i].found = max(widest, len(answer.Value)), Found{}
		}
	}
	return nil
}

// findRows looks up what each answer needs. Only duplicates send their values.
func (t *Table) findRows(ctx context.Context, conn *pgx.Conn, fates []fate) error {
	for _, step := range []struct {
		needs func(*fate) bool
		opts  LookupOptions
	}{
		{func(f *fate) bool { return f.outcome == message.Inserted }, LookupOptions{Row: true}},
		{func(f *fate) bool { return f.outcome == message.Duplicate }, LookupOptions{Row: true, Compare: true}},
		{func(f *fate) bool { return f.Row != nil && f.found.Key == nil }, LookupOptions{Row: true, keyOnly: true}},
	} {
		positions := slices.DeleteFunc(allPositions(len(fates)), func(i int) bool { return !step.needs(&fates[i]) })
		found, err := t.lookup(ctx, conn, pluck(positions, func(i int) Entry { return fates[i].Entry }), step.opts)
		if err != nil {
			return err
		}
		for i, position := range positions {
			fates[position].found = found[i]
		}
	}
	return nil
}

func (t *Table) answer(f *fate) (kmsg.Record, error) {
	outcome := message.Outcome{Outcome: f.outcome, Table: t.Name, Key: f.found.Key, Source: message.SourceOf(f.Record), Row: f.found.Row}
	if f.outcome == message.Duplicate && f.found.Row != nil {
		outcome.Equal, outcome.Differs = new(len(f.found.Differs) == 0), f.found.Differs
	}
	if r := f.rejection; r != nil {
		outcome.Code, outcome.Column, outcome.Reason = r.Code, r.Column, r.Reason
	}
	value, err := outcome.JSON()
	answer := kmsg.Record{Key: f.Record.Key, Value: value}
	if answer.Key == nil {
		answer.Key = f.found.Key // so that the answers about one key keep their order
	}
	if answer.Key == nil {
		answer.Key = outcome.Source.Key()
	}
	for _, h := range f.Record.Headers {
		if slices.ContainsFunc(t.route.Outcomes.Headers, func(name string) bool { return strings.EqualFold(name, h.Key) }) {
			answer.Headers = append(answer.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
		}
	}
	return answer, err
}

func (t *Table) packDeadLetters(ctx context.Context, p *packer, rejected []Rejection) error {
	for _, r := range rejected {
		letter := message.DeadLetter{Route: t.route.Name, Table: t.Name, Code: r.Code, Column: r.Column, Reason: storable(r.Reason)}
		if err := p.add(ctx, r.Record, letter.Of(r.Record)); err != nil {
			return err
		}
	}
	return nil
}
