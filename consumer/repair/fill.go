package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"

	"oncesink/consumer/fetch"
	"oncesink/consumer/route"
	"oncesink/internal/record"
	"oncesink/sink"
	"oncesink/sink/admin"
)

// FillOptions says which columns to fill, and from what.
type FillOptions struct {
	ReplayOptions
	Columns []string
	// DryRun writes nothing, so it cannot know what Postgres would refuse.
	DryRun bool
}

// Filled is what one run of a fill did.
type Filled struct {
	Scope *Scope
	// Resumed is set when the run took up an interrupted one, whose rows it does not count.
	Resumed bool
	Routes  []*RouteFill
}

// RouteFill is what a fill did for one route.
type RouteFill struct {
	Route   string   `json:"route"`
	Table   string   `json:"table"`
	Columns []string `json:"columns"`
	FillCounts
	// NeverValued are columns that are NULL in some row, and for which no record had a value.
	NeverValued []string `json:"columns_without_values"`
	// Refusals are the first of the refused records.
	Refusals []Refusal `json:"refusals"`
}

// FillCounts counts rows, except where it says records.
type FillCounts struct {
	Filled int64 `json:"filled"`
	// FromDiffering are filled rows that match no record in their other columns. They took their key's first.
	FromDiffering int64 `json:"filled_from_differing_record"`
	// NoValue are rows that keep a NULL because their record has no value for it.
	NoValue int64 `json:"no_value"`
	// Refused are records whose values Postgres or the mapping refused.
	Refused int64 `json:"refused"`
	// Unmatched are rows that keep a NULL because a record outside the selection may have made them.
	Unmatched int64 `json:"unmatched"`
	// NoRow are records whose key has no row.
	NoRow int64 `json:"no_row"`
}

// Add adds other to the counts.
func (c *FillCounts) Add(other FillCounts) {
	c.Filled += other.Filled
	c.FromDiffering += other.FromDiffering
	c.NoValue += other.NoValue
	c.Refused += other.Refused
	c.Unmatched += other.Unmatched
	c.NoRow += other.NoRow
}

// Refusal is a record from which a row could not be filled. Its reason may quote a value.
type Refusal struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Code      string `json:"code"`
	Reason    string `json:"reason"`
}

const listedRefusals = 20

// Fill sets columns where they are NULL, and adds no row. A row takes its values
// from the first record of its key that is no dead letter and agrees with the
// row's other columns. A row that no record agrees with has been updated since:
// a second pass gives it its key's first record, unless the selection may leave that out.
// Once Fill has begun to read, it returns what it did even with an error.
func (c *Repairer) Fill(ctx context.Context, opts FillOptions) (*Filled, error) {
	f, err := c.newFill(ctx, opts)
	if err != nil {
		return nil, err
	}
	t, forget, err := c.openFill(ctx, opts)
	if err != nil {
		return nil, err
	}
	t.process = c.paced(ctx, opts.Rate, f.process)
	err = t.run(ctx)
	if err == nil && len(f.unmatched) > 0 && !t.scope.narrowed() {
		f.startSecondPass()
		again := traversal{Repairer: c, scope: t.scope, label: "fill, second pass", progress: t.progress, process: t.process}
		err = again.runAgain(ctx)
	}
	if err == nil {
		f.conclude(t.resumed)
		err = forget()
	}
	filled := &Filled{Scope: t.scope, Resumed: t.resumed}
	for _, r := range c.Routes {
		filled.Routes = append(filled.Routes, &f.routes[r].RouteFill)
	}
	return filled, err
}

func (c *Repairer) openFill(ctx context.Context, opts FillOptions) (t *traversal, forget func() error, err error) {
	if !opts.DryRun {
		return c.openReplay(ctx, opts.ReplayOptions, opts.Columns)
	}
	scope, err := c.scope(ctx, opts.Selection, true)
	if err != nil {
		return nil, nil, err
	}
	return &traversal{Repairer: c, scope: scope, label: "dry run", progress: opts.Progress}, func() error { return nil }, nil
}

// columnFill is the state of a fill. Its batches take turns, since each depends on what the earlier ones decided.
type columnFill struct {
	consumer *Repairer
	dryRun   bool
	routes   map[*route.Route]*routeFill

	turn       sync.Mutex
	secondPass bool
	// settled are rows that have met their record and still have a NULL. A later duplicate must not fill it.
	settled map[uint64]struct{}
	// unmatched are rows with a NULL whose records have all differed from them so far.
	unmatched map[uint64]*routeFill
	// pinned is set once there is something to remember or to report. The checkpoints
	// then stay where they are, so that a resumed run reads those records again.
	pinned bool
}

type routeFill struct {
	RouteFill
	// next is the first offset that this pass has not done. After an outage, reading starts again from the checkpoints.
	next map[fetch.TopicPartition]int64
	// null and valued hold the columns that were NULL in some row, and those that some record had a value for.
	null, valued map[string]bool
}

func (c *Repairer) newFill(ctx context.Context, opts FillOptions) (*columnFill, error) {
	f := &columnFill{
		consumer: c, dryRun: opts.DryRun, routes: map[*route.Route]*routeFill{},
		settled: map[uint64]struct{}{}, unmatched: map[uint64]*routeFill{},
	}
	for _, r := range c.Routes {
		table := r.Table()
		if table.KeepLast != nil {
			return nil, fmt.Errorf("route %s has keep: last, where a replay without --fill already fills new columns", r.Config.Name)
		}
		columns, err := table.FillableColumns(opts.Columns)
		if err == nil && !opts.DryRun {
			err = admin.CheckUpdateGrant(ctx, c.DB, table, columns)
		}
		if err != nil {
			return nil, err
		}
		f.routes[r] = &routeFill{
			RouteFill: RouteFill{Route: r.Config.Name, Table: table.Name, Columns: columns, NeverValued: []string{}, Refusals: []Refusal{}},
			next:      map[fetch.TopicPartition]int64{}, null: map[string]bool{}, valued: map[string]bool{},
		}
	}
	return f, nil
}

func (f *columnFill) startSecondPass() {
	f.secondPass = true
	for _, r := range f.routes {
		clear(r.next)
	}
}

func (f *columnFill) conclude(resumed bool) {
	for _, r := range f.unmatched {
		r.Unmatched++
	}
	for _, r := range f.routes {
		for _, column := range r.Columns {
			if r.null[column] && !r.valued[column] && !resumed {
				r.NeverValued = append(r.NeverValued, column)
			}
		}
	}
}

func (f *columnFill) process(ctx context.Context, b *fetch.Batch) error {
	if err := b.AwaitPrevious(); err != nil {
		return err
	}
	f.turn.Lock()
	defer f.turn.Unlock()
	for _, r := range f.consumer.Of(b.Stream.Topic) {
		err := f.fillRoute(ctx, r, b)
		if errors.Is(err, sink.ErrTableChanged) {
			err = f.fillRoute(ctx, r, b) // its lookup reads the table again
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fillPlan is what a batch calls for. It changes the fill's state only once it is committed.
type fillPlan struct {
	// chosen are the changes that have a value for a NULL of their row.
	chosen []sink.Change
	// decided are the rows that met their record, by that record's change.
	decided   map[uint64]sink.Change
	unmatched []uint64
	// unfinished are decided rows that keep a NULL.
	unfinished []uint64
	refused    []sink.Rejection
	noRow      int64
}

func (f *columnFill) fillRoute(ctx context.Context, r *route.Route, b *fetch.Batch) error {
	state := f.routes[r]
	done := func(record *kgo.Record) bool {
		return record.Offset < state.next[fetch.TopicPartition{Topic: record.Topic, Partition: record.Partition}]
	}
	records, lookup := slices.DeleteFunc(slices.Clone(b.Records), done), sink.LookupOptions{Compare: true, Fill: state.Columns}
	inspected, release, err := route.Inspect(ctx, b.Stream, records, []*route.Route{r}, lookup, nil)
	defer release()
	if err != nil {
		return err
	}
	seen := inspected[0]
	plan := f.plan(state, seen)
	f.pinned = f.pinned || len(plan.unfinished)+len(plan.unmatched)+len(plan.refused) > 0

	result := sink.Filled{Rows: len(plan.chosen)}
	if !f.dryRun {
		write := sink.Batch{Stream: b.Stream, Changes: plan.chosen}
		if !f.pinned {
			write.Advances = b.Advances
		}
		write.Sort(seen.Table.Plan.KeyColumns)
		filler := f.consumer.DB.NewNullFiller(seen.Table.Table, seen.Table.Layout)
		if result, err = filler.Fill(ctx, &write, state.Columns); err != nil {
			return route.BlamePostgres(err)
		}
		f.pinned = f.pinned || len(result.Refused) > 0
	}
	f.record(state, plan, result)
	for _, a := range b.Advances {
		partition := fetch.TopicPartition{Topic: b.Stream.Topic, Partition: a.From.Partition}
		state.next[partition] = max(state.next[partition], a.To.Offset)
	}
	return nil
}

// plan finds, for each row with a NULL, the record that made it.
func (f *columnFill) plan(state *routeFill, seen route.Inspected) fillPlan {
	plan := fillPlan{decided: map[uint64]sink.Change{}}
	table := xxh3.HashString(seen.Table.Name)
	for i, change := range seen.Changes {
		found := seen.Found[i]
		if _, dead := seen.Letters.Of(change.Record); dead {
			continue
		}
		if found.Count == 0 {
			plan.noRow++
			continue
		}
		valued := seen.Table.Layout.Valued(change.Row, state.Columns)
		fills := 0
		for _, column := range valued {
			state.valued[column] = true
		}
		for _, column := range found.Nulls {
			state.null[column] = true
			if slices.Contains(valued, column) {
				fills++
			}
		}
		id := found.RowID ^ table
		_, settled := f.settled[id]
		_, decided := plan.decided[id]
		switch {
		case len(found.Nulls) == 0 || settled || decided:
		case f.secondPass && f.unmatched[id] == nil:
		case f.secondPass || len(found.Differs) == 0:
			plan.decided[id] = change
			if fills > 0 {
				plan.chosen = append(plan.chosen, change)
			}
			if fills < len(found.Nulls) {
				plan.unfinished = append(plan.unfinished, id)
			}
		case fills > 0:
			plan.unmatched = append(plan.unmatched, id)
		}
	}
	plan.unmatched = slices.DeleteFunc(plan.unmatched, func(id uint64) bool { return plan.decided[id].Record != nil })
	for _, rejected := range seen.Rejected {
		// With no dead letter, the record was accepted once, and today's mapping refuses it.
		if _, dead := seen.Letters.Of(rejected.Record); !dead && !f.secondPass {
			plan.refused = append(plan.refused, rejected)
		}
	}
	return plan
}

// record takes a committed plan into the state and the counts.
func (f *columnFill) record(state *routeFill, plan fillPlan, result sink.Filled) {
	refused := map[record.ID]bool{}
	for _, r := range slices.Concat(plan.refused, result.Refused) {
		refused[record.IDOf(r.Record)] = true
		state.Refused++
		if len(state.Refusals) < listedRefusals {
			state.Refusals = append(state.Refusals, Refusal{r.Record.Topic, r.Record.Partition, r.Record.Offset, r.Code, r.Reason})
		}
	}
	for id, change := range plan.decided {
		delete(f.unmatched, id)
		if f.dryRun || refused[record.IDOf(change.Record)] {
			f.settled[id] = struct{}{}
		}
	}
	for _, id := range plan.unfinished {
		f.settled[id] = struct{}{}
	}
	for _, id := range plan.unmatched {
		f.unmatched[id] = state
	}
	state.Filled += int64(result.Rows)
	state.NoValue += int64(len(plan.unfinished))
	if f.secondPass {
		state.FromDiffering += int64(result.Rows)
	} else {
		state.NoRow += plan.noRow
	}
}
