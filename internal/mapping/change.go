package mapping

import (
	"slices"

	"oncesink/internal/decode"
)

// changeRules say whether a table is a log: one that stores each change's operation, and so takes every change as a row.
type changeRules struct {
	log bool
	// archive is set where a row holds the whole value under a key with the offset.
	// That makes a log of flattened events, whose operation is part of the value.
	archive bool
	// opPlaces and deletedPlaces are those of the columns that take __op and __deleted.
	opPlaces, deletedPlaces []int
}

func planChanges(columns []Planned) (rules changeRules) {
	for _, c := range columns {
		switch s := c.source; {
		case s.Root == RootOp, s.isField(RootHeader, decode.OpField):
			rules.log = true
		case s.isField(RootValue, decode.OpField):
			rules.log, rules.opPlaces = true, append(rules.opPlaces, c.place)
		case s.isField(RootValue, decode.DeletedField):
			rules.log, rules.deletedPlaces = true, append(rules.deletedPlaces, c.place)
		}
	}
	rules.archive = slices.ContainsFunc(columns, func(c Planned) bool { return c.Key && c.source.Root == RootOffset }) &&
		slices.ContainsFunc(columns, func(c Planned) bool { return c.source.Root == RootValue && len(c.source.Path) == 0 })
	return rules
}

// isOperation reports whether a source says what a change does to its row.
func (s Source) isOperation() bool {
	return s.Root == RootOp || s.isField(RootHeader, decode.OpField) ||
		s.isField(RootValue, decode.OpField) || s.isField(RootValue, decode.DeletedField)
}

func (r *changeRules) logs(c *decode.Change) bool { return r.log || r.archive && c.Flattened }

// fillMarks gives a log's __op and __deleted their values where the event has no such field.
// Without them, a delete would look like any other row.
func (e *Encoder) fillMarks() {
	rules := &e.plan.changes
	if e.change.Op == decode.OpNone {
		return
	}
	for _, place := range rules.opPlaces {
		if at := &e.found[place]; !at.exact || at.value.Kind == decode.Null {
			*at = found{value: e.change.Code}
		}
	}
	for _, place := range rules.deletedPlaces {
		if at := &e.found[place]; !at.exact || at.value.Kind == decode.Null {
			e.parts[place] = decode.Boolean(e.change.Op == decode.OpDelete)
			*at = found{value: &e.parts[place]}
		}
	}
}
