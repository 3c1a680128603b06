package audit

import (
	"context"
	"slices"

	"github.com/zeebo/xxh3"

	"oncesink/consumer/repair"
	"oncesink/consumer/route"
	"oncesink/sink"
	"oncesink/sink/catalog"
)

// describedSuspects bounds the suspects whose findings are kept, unless all are to be listed.
const describedSuspects = 10_000

// suspects are rows that differ from a record of their key. The first record of
// a key wins, so a suspect is cleared by any record that matches it. That record
// may have come earlier or by another route, so a second pass looks for it.
type suspects struct {
	// rows has the route whose record differed.
	rows      map[uint64]*Route
	described map[uint64]Finding
	limit     int
}

func newSuspects(limit int) *suspects {
	return &suspects{rows: map[uint64]*Route{}, described: map[uint64]Finding{}, limit: limit}
}

// spaceOf is mixed into a RowID, so that only routes that share keys share suspects.
func spaceOf(table *catalog.Table) uint64 { return xxh3.HashString(table.KeySpaceID()) }

// differs reports whether a change, which is not a dead letter, found a row with other values.
func differs(b route.Inspected, i int) bool {
	if len(b.Found[i].Differs) == 0 {
		return false
	}
	_, dead := b.Letters.Of(b.Changes[i].Record)
	return !dead
}

// collect is the first pass.
func (s *suspects) collect(r *Route, b route.Inspected) {
	space := spaceOf(b.Table.Table)
	for i, found := range b.Found {
		switch id := found.RowID ^ space; {
		case !differs(b, i) || s.rows[id] != nil:
		case len(s.rows) < rememberedKeys:
			s.rows[id] = r
		default:
			r.Untraced++
		}
	}
	s.clearMatched(b)
}

func (s *suspects) clearMatched(b route.Inspected) {
	if len(s.rows) == 0 {
		return
	}
	space := spaceOf(b.Table.Table)
	for _, found := range b.Found {
		if found.Count > 0 && len(found.Differs) == 0 {
			delete(s.rows, found.RowID^space)
			delete(s.described, found.RowID^space)
		}
	}
}

// describe keeps the first differing record of each suspect, while there is room.
func (s *suspects) describe(b route.Inspected) {
	space := spaceOf(b.Table.Table)
	for i, found := range b.Found {
		id := found.RowID ^ space
		_, known := s.described[id]
		hasRoom := s.limit == 0 || len(s.described) < max(s.limit, describedSuspects)
		if r := s.rows[id]; r != nil && r.Route == b.Route && differs(b, i) && !known && hasRoom {
			finding := findingAt(b.Changes[i].Record)
			finding.Key, finding.Columns = keyOf(b.Table.Plan, b.Changes[i].Row), found.Differs
			s.described[id] = finding
		}
	}
}

// trace reads the scope again if there are suspects, and reports those that no record clears.
func (s *suspects) trace(ctx context.Context, c *repair.Repairer, report *Report, opts repair.InspectOptions) error {
	if len(s.rows) == 0 {
		return nil
	}
	spaces := map[*catalog.Table]uint64{}
	for _, table := range c.Tables() {
		spaces[table] = spaceOf(table)
	}
	maybeSuspect := func(table *route.Planned, change sink.Change) bool {
		space, unchanged := spaces[table.Table]
		id, known := table.Finder.RowID(change.Row)
		return !unchanged || !known || s.rows[id^space] != nil
	}
	err := c.Reinspect(ctx, report.Scope, opts, maybeSuspect, func(b route.Inspected) {
		s.clearMatched(b)
		s.describe(b)
	})
	if err != nil {
		return err
	}
	for id, r := range s.rows {
		r.Unmatched.Count++
		if finding, ok := s.described[id]; ok {
			r.Unmatched.Listed = append(r.Unmatched.Listed, finding)
		}
	}
	for _, r := range report.Routes {
		r.Unmatched.trim()
	}
	return nil
}

// differingColumns names the columns in which the listed findings differ.
func differingColumns(f Findings) (names []string) {
	for _, finding := range f.Listed {
		names = append(names, finding.Columns...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
