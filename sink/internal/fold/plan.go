package fold

import (
	"slices"

	"oncesink/internal/row"
)

// Write is a change to be written, with the stamp that its row gets.
type Write struct {
	Index int
	*row.Effect
	Stamp Stamp
	// Repair is set where the row has had the change, which is needed only if the values differ. Repairs are in the first round.
	Repair bool
}

// Tombstone is the entry that a key is to leave behind.
type Tombstone struct {
	Index int
	Entry
	// HadRow is set if a stored row is deleted for it.
	HadRow bool
}

// Round has at most one write a key. Only the first round inserts keys that the plan has not locked or inserted before.
type Round struct {
	// Deletes are the indexes of changes whose keys' rows go.
	Deletes          []int
	Updates, Inserts []Write
}

// Plan collects the writes for a batch's keys. If Postgres takes them all, the table is that of applying the changes one by one.
type Plan struct {
	Rules
	// KeepInserts is set where a trigger treats an insert unlike an update, so that no later change can stand in for one.
	KeepInserts bool
	// Verdicts is indexed by Change.Index.
	Verdicts []Verdict

	Rounds     []Round
	Tombstones []Tombstone
	// NewRows has the index of one change for each key that ends with a row which the plan inserts.
	NewRows []int

	// steps are the present key's.
	steps []step
}

// step is a change that moves its key's state.
type step struct {
	Write
	inserts, removes bool
	// inherits is set where the step, or the entry that it leaves, would be different without the steps before it.
	inherits bool
	// decisive is set where a change was passed over that the stored state alone would have let through.
	decisive bool
}

// Add plans one key's changes, which are in the order in which they came.
func (p *Plan) Add(stored State, changes []Change) {
	s := stored
	p.steps = p.steps[:0]
	for i := range changes {
		c := &changes[i]
		age := p.AgeOf(c, &s)
		verdict := p.verdict(c, age, &s)
		p.Verdicts[c.Index] = verdict
		first := len(p.steps) == 0
		if verdict == Stale || verdict == LacksRow || age == Same && (!first || !s.Row.Exists) {
			if !first && p.AgeOf(c, &stored) != Older {
				p.steps[len(p.steps)-1].decisive = true
			}
			continue
		}
		entry := s.after(c)
		next := step{
			Write:    Write{Index: c.Index, Effect: c.Effect, Stamp: entry.Stamp, Repair: age == Same},
			inserts:  verdict == Inserts,
			removes:  c.Op == row.Delete && (!p.Soft || !s.Row.Exists),
			inherits: !first && (p.AgeOf(c, &stored) != Newer || stored.after(c) != entry),
		}
		p.steps = append(p.steps, next)
		s = State{Row: entry}
		if next.removes {
			s = State{Deleted: entry}
		}
	}
	if n := len(p.steps); n > 0 && p.steps[n-1].removes {
		p.Tombstones = append(p.Tombstones, Tombstone{Index: p.steps[n-1].Index, Entry: s.Deleted, HadRow: stored.Row.Exists})
	}
	p.addWrites(p.neededSteps(), stored.Row.Exists)
}

// neededSteps drops the steps that leave no trace whether Postgres would take them or not. The others stay apart, so that
// Postgres checks each: a change that it refuses must add no field, make no other change stale, and lend a delete no version.
func (p *Plan) neededSteps() []step {
	first, inherited := len(p.steps), false
	for _, s := range slices.Backward(p.steps) {
		needed := inherited || s.decisive || s.removes || !p.overwritten(&s, p.steps[first:])
		if needed {
			first--
			p.steps[first] = s
		}
		inherited = needed && s.inherits
	}
	return p.steps[first:]
}

func (p *Plan) overwritten(s *step, later []step) bool {
	switch {
	case len(later) == 0 || s.inserts && p.KeepInserts:
		return false
	case s.inserts:
		// The next write must be able to make the row in its place.
		next := &later[0]
		return next.removes || next.Op == row.Upsert && next.Unchanged == "" && next.Overwrites(s.Effect)
	}
	return slices.ContainsFunc(later, func(next step) bool { return next.removes || next.Overwrites(s.Effect) })
}

func (p *Plan) addWrites(steps []step, hasRow bool) {
	round, inserted := 0, -1
	for _, s := range steps {
		if s.removes && !hasRow {
			continue
		}
		if round == len(p.Rounds) {
			p.Rounds = append(p.Rounds, Round{})
		}
		switch r := &p.Rounds[round]; {
		case s.removes:
			r.Deletes = append(r.Deletes, s.Index)
		case hasRow:
			r.Updates = append(r.Updates, s.Write)
		default:
			r.Inserts, inserted = append(r.Inserts, s.Write), s.Index
		}
		round, hasRow = round+1, !s.removes
	}
	if hasRow && inserted >= 0 {
		p.NewRows = append(p.NewRows, inserted)
	}
}
