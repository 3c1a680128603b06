package sink

import (
	"cmp"
	"slices"

	"oncesink/internal/row"
	"oncesink/sink/catalog"
)

// leftToSequences has a bit for each identity column that the row leaves out and whose sequence the role may not call.
func (ins *inserter) leftToSequences(r row.Row) (absent uint64) {
	for _, c := range ins.Planned {
		var cell row.Cell
		if cell, r = r.Next(); c.SequenceDenied {
			absent <<= 1
			if cell.IsDefault() {
				absent |= 1
			}
		}
	}
	return absent
}

// needsRuns reports whether the changes cannot share a statement. Postgres fills an identity column
// that a statement leaves out, with no grant. To fill it for only some rows takes the right to its sequence.
func (ins *inserter) needsRuns(changes []Change) bool {
	if !ins.deniesSequence() || len(changes) == 0 {
		return false
	}
	first := ins.leftToSequences(changes[0].Row)
	return slices.ContainsFunc(changes, func(c Change) bool { return ins.leftToSequences(c.Row) != first })
}

func (ins *inserter) deniesSequence() bool {
	return slices.ContainsFunc(ins.Planned[ins.Layout.KeyColumns:], func(c catalog.Column) bool { return c.SequenceDenied })
}

// runs splits the changes at the positions into those that can share a statement. Only distinct keys may be reordered.
func (ins *inserter) runs(b *Batch, positions []int, order rowOrder) (runs [][]int) {
	if !ins.deniesSequence() {
		return [][]int{positions}
	}
	compare := func(x, y int) int {
		return cmp.Compare(ins.leftToSequences(b.Changes[x].Row), ins.leftToSequences(b.Changes[y].Row))
	}
	if order == distinctKeys {
		positions = slices.SortedStableFunc(slices.Values(positions), compare)
	}
	for len(positions) > 0 {
		n := 1
		for n < len(positions) && compare(positions[0], positions[n]) == 0 {
			n++
		}
		runs, positions = append(runs, positions[:n]), positions[n:]
	}
	return runs
}

// refuseLaggingSequence takes the columns of a unique index that refused a row.
// If a sequence filled one of them, the record is not at fault, and the next would fare no better.
func (ins *inserter) refuseLaggingSequence(r row.Row, constrained []string) error {
	given := ins.Names(ins.Given(r))
	for _, c := range ins.Columns {
		if c.Sequence != "" && slices.Contains(constrained, c.Name) && !slices.Contains(given, c.Name) {
			return catalog.Unsuitable("table %s: the sequence %s gave the column %s a value that is already stored; run: %s",
				ins.Name, c.Sequence, c.Name, ins.SetSequenceSQL(c))
		}
	}
	return nil
}
