package mapping

import (
	"slices"

	"oncesink/internal/row"
)

// maxEffects bounds an Encoder's cache: records with optional fields can have any number of shapes.
const maxEffects = 1024

// effects gives the changes that are alike one row.Effect.
type effects struct {
	// draft is that of the row being encoded, and latest that of the row last appended.
	draft  row.Effect
	latest *row.Effect
	known  map[string]*row.Effect
	key    []byte
}

// Effect says how the row last appended applies to a stored one. It is nil under keep: first.
func (e *Encoder) Effect() *row.Effect { return e.effects.latest }

// begin returns a draft that sets no column.
func (s *effects) begin(op row.Op, versioned bool, columns int) *row.Effect {
	s.draft = row.Effect{Op: op, Versioned: versioned, Sets: slices.Grow(s.draft.Sets[:0], columns)[:columns]}
	clear(s.draft.Sets)
	return &s.draft
}

// end makes the draft the latest effect.
func (s *effects) end() {
	draft := &s.draft
	s.key = append(s.key[:0], byte(draft.Op), bit(draft.Versioned))
	for _, sets := range draft.Sets {
		s.key = append(s.key, bit(sets))
	}
	s.key = append(s.key, draft.Unchanged...)
	if s.latest = s.known[string(s.key)]; s.latest != nil {
		return
	}
	if s.known == nil || len(s.known) == maxEffects {
		s.known = map[string]*row.Effect{}
	}
	effect := *draft
	effect.Sets = slices.Clone(draft.Sets)
	s.latest, s.known[string(s.key)] = &effect, &effect
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}
