// Package fold holds the rules of keep: last. It judges a key's changes against what is stored
// under the key, and reduces them to the fewest writes that give the same table. It knows no SQL but that of a stamp.
package fold

import "oncesink/internal/row"

// Version is a value of a route's version columns. The zero value is none, which is the lowest.
type Version struct {
	// Rank orders the versions of one batch as Postgres does.
	Rank int32
	// Text is the values as a JSON array of strings.
	Text string
}

// Entry is a stored row, or what a deleted key has left behind.
type Entry struct {
	Exists  bool
	Stamp   Stamp
	Version Version
}

// State is what is stored under a key. It has both entries only where somebody else has put a row in the place of a deleted one.
type State struct{ Row, Deleted Entry }

// Change is a change with its position and its version.
type Change struct {
	// Index is its position in its batch.
	Index int
	*row.Effect
	Stamp   Stamp
	Version Version
}

// Age is how a change stands to what is stored.
type Age int

// The ages.
const (
	Older Age = iota - 1
	// Same is that of the change whose position is stored.
	Same
	Newer
)

func (e *Entry) ageOf(c *Change) Age {
	later := c.Stamp.After(&e.Stamp)
	switch {
	case !e.Exists:
		return Newer
	case c.Stamp.sameChange(&e.Stamp):
		return Same
	case !c.Versioned:
	case e.Stamp[0] == afterDelete:
		// The delete took the row's version over, so a record of that version may be a late copy of the deleted one.
		later = later && c.Version.Rank > e.Version.Rank
	case c.Version.Rank != e.Version.Rank:
		later = c.Version.Rank > e.Version.Rank
	}
	if later {
		return Newer
	}
	return Older
}

// Rules are those of one table.
type Rules struct {
	// Soft is set where a delete is a patch of a column.
	Soft bool
	// Floor is the position of the last truncate.
	Floor Stamp
}

// AgeOf judges a change against a key's state.
func (r *Rules) AgeOf(c *Change, s *State) Age {
	if !c.Stamp.After(&r.Floor) {
		return Older
	}
	return min(s.Row.ageOf(c), s.Deleted.ageOf(c))
}

// Verdict is what a change does.
type Verdict uint8

// The verdicts.
const (
	// NoEffect is that of a change that was applied before, and of a delete that finds no row.
	NoEffect Verdict = iota
	Inserts
	Updates
	Deletes
	Stale
	// LacksRow is that of a change that needs a stored row, for a value that it does not have.
	LacksRow
)

func (r *Rules) verdict(c *Change, age Age, s *State) Verdict {
	switch {
	case age == Older:
		return Stale
	case c.Op == row.Delete && (!s.Row.Exists || r.Soft && (age == Same || s.Row.Stamp[0] == afterDelete)):
		return NoEffect
	case c.Op == row.Delete:
		return Deletes
	case !s.Row.Exists && c.Unchanged != "":
		return LacksRow
	case !s.Row.Exists:
		return Inserts
	case age == Same:
		return NoEffect
	}
	return Updates
}

// after returns the entry that a change leaves.
func (s *State) after(c *Change) Entry {
	next := Entry{Exists: true, Stamp: c.Stamp, Version: c.Version}
	next.Stamp.keepLatestTime(&s.Row.Stamp)
	next.Stamp.keepLatestTime(&s.Deleted.Stamp)
	if c.Op == row.Delete && !c.Versioned {
		next.Stamp[0], next.Version = afterDelete, s.Row.Version
		if s.Deleted.Version.Rank > s.Row.Version.Rank {
			next.Version = s.Deleted.Version
		}
	}
	return next
}
