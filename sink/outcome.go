package sink

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"

	"oncesink/config"
	"oncesink/internal/message"
	"oncesink/sink/internal/slice"
)

// outcome is what became of a change, or of a record that gave none.
type outcome struct {
	// Change has no row where the record could not be decoded.
	Change
	// name is one of message's.
	name      string
	rejection *Rejection
	found     Found
}

// keyed reports whether there is a change, and one with a key.
func (o *outcome) keyed() bool {
	return o.Row != nil && (o.Effect == nil || o.Effect.Op != row.Truncate)
}

func (o *outcome) message(table string) message.Outcome {
	m := message.Outcome{Outcome: o.name, Table: table, Key: o.found.Key, Source: message.SourceOf(o.Record), Row: o.found.Row}
	if o.name == message.Duplicate && o.found.Row != nil {
		m.Equal, m.Differs = new(len(o.found.Differs) == 0), o.found.Differs
	}
	if r := o.rejection; r != nil {
		m.Code, m.Column, m.Reason = r.Code, r.Column, r.Reason
	}
	return m
}

// droppedByTrigger answers a change whose row a trigger dropped. The trigger meant it, so it is no dead letter.
var droppedByTrigger = Rejection{Code: CodeDropped, Reason: "a trigger dropped the row"}

// outcomesOf returns the outcomes that the route publishes, in offset order.
func outcomesOf(route config.Route, b *Batch, result Result) []outcome {
	outcomes := make([]outcome, 0, len(b.Changes)+len(b.Rejected))
	rejections := result.Rejected[len(b.Rejected):]
	for i, change := range b.Changes {
		switch status := result.Statuses[i]; {
		case status == Rejected:
			outcomes = append(outcomes, outcome{Change: change, name: message.Rejected, rejection: &rejections[0]})
			rejections = rejections[1:]
		case status == Dropped:
			outcomes = append(outcomes, outcome{Change: change, name: message.Rejected, rejection: &droppedByTrigger})
		case status == Duplicate:
			outcomes = append(outcomes, outcome{Change: change, name: message.Duplicate})
		case status == Stale:
			outcomes = append(outcomes, outcome{Change: change, name: message.Stale})
		case route.Outcomes.Publish != config.PublishAll:
		case status == Updated:
			outcomes = append(outcomes, outcome{Change: change, name: message.Updated})
		case status == Deleted:
			outcomes = append(outcomes, outcome{Change: change, name: message.Deleted})
		default:
			outcomes = append(outcomes, outcome{Change: change, name: message.Inserted})
		}
	}
	for i, r := range b.Rejected {
		outcomes = append(outcomes, outcome{Change: Change{Record: r.Record}, name: message.Rejected, rejection: &b.Rejected[i]})
	}
	if b.Healing {
		outcomes = slices.DeleteFunc(outcomes, func(o outcome) bool { return o.name == message.Rejected })
	}
	slices.SortStableFunc(outcomes, func(x, y outcome) int {
		return cmp.Or(cmp.Compare(x.Record.Partition, y.Record.Partition), cmp.Compare(x.Record.Offset, y.Record.Offset))
	})
	return outcomes
}

// firstLookup is how many rows are read before their size is known.
const firstLookup = 64

// addOutcomes reads the stored rows, about an entry's worth at a time, and packs the outcomes.
func (w *outboxWriter) addOutcomes(ctx context.Context, stored *locator, b *Batch, result Result) error {
	outcomes := outcomesOf(w.table.Route, b, result)
	for n, widest := firstLookup, 1; len(outcomes) > 0; n = max(entryBytes/widest, firstLookup) {
		some := outcomes[:min(n, len(outcomes))]
		outcomes = outcomes[len(some):]
		if err := findRows(ctx, w.conn, stored, some); err != nil {
			return err
		}
		for i := range some {
			o := &some[i]
			if err := w.packer.AddOutcome(o.Record, o.message(w.table.Name), w.table.Route.Outcomes.Headers); err != nil {
				return err
			}
			if err := w.packed(ctx, o.Record); err != nil {
				return err
			}
			widest, o.found = max(widest, w.packer.LastLen()), Found{}
		}
	}
	return nil
}

// findRows looks up what each outcome needs. Only duplicates send their values.
func findRows(ctx context.Context, conn *pgx.Conn, stored *locator, outcomes []outcome) error {
	for _, step := range []struct {
		needs func(*outcome) bool
		opts  LookupOptions
	}{
		{func(o *outcome) bool { return o.name != message.Duplicate && o.name != message.Rejected && o.keyed() }, LookupOptions{Row: true}},
		{func(o *outcome) bool { return o.name == message.Duplicate }, LookupOptions{Row: true, Compare: true, Ignored: []string{row.PositionColumn}}},
		{func(o *outcome) bool { return o.keyed() && o.found.Key == nil }, LookupOptions{Row: true, keyOnly: true}},
	} {
		positions := slices.DeleteFunc(slice.Indexes(len(outcomes)), func(i int) bool { return !step.needs(&outcomes[i]) })
		found, err := lookup(ctx, conn, stored, slice.Map(positions, func(i int) row.Row { return outcomes[i].Row }), step.opts)
		if err != nil {
			return err
		}
		for i, position := range positions {
			o := &outcomes[position]
			o.found = found[i]
			if o.Effect != nil {
				o.found.Differs = stored.amongSet(o.found.Differs, o.Effect)
			}
		}
	}
	return nil
}
