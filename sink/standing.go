package sink

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"oncesink/internal/row"
	"oncesink/sink/internal/fold"
	"oncesink/sink/internal/rowsql"
)

// Standing is how a change of a route with keep: last stands to its table.
type Standing uint8

// The standings. A write of the change would mend each of the last three, and a Current one whose values differ.
const (
	// Superseded changes are older than what is stored.
	Superseded Standing = iota + 1
	// Current is the change that its row shows, or a delete whose row is gone.
	Current
	// Missing changes have no row, Behind ones are newer than theirs, and Undeleted ones have yet to remove theirs.
	Missing
	Behind
	Undeleted
)

// standings judges each of a batch's changes, by itself, against what is stored. It always compares values, as a write would.
func standings(ctx context.Context, conn *pgx.Conn, table *locator, b *Batch, opts LookupOptions) ([]Found, error) {
	s, _, err := newStateReader(ctx, conn, table)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Exec(ctx, rowsql.SaveSQL); err != nil {
		return nil, err
	}
	found := make([]Found, len(b.Changes))
	var current []int
	judge := func(ctx context.Context, positions []int) error {
		keys, err := s.readStates(ctx, b, s.group(b, positions), false, nil)
		for _, k := range keys {
			for i := 0; i < len(k.changes) && err == nil; i++ {
				c := &k.changes[i]
				f := &found[c.Index]
				f.Standing, f.RowID = s.standing(c, &k.state), keyID(s.Layout, b.Key(k.key))
				if !s.Key.Exact {
					f.RowID = xxh3.HashString(k.text)
				}
				if k.state.Row.Exists {
					f.Count = 1
				}
				if f.Standing == Current && k.state.Row.Exists {
					current = append(current, c.Index)
				}
			}
		}
		return err
	}
	// A key or a version that Postgres cannot read is not stored.
	unreadable := func(_ context.Context, position int, _ error) error {
		found[position] = Found{Standing: Missing, RowID: keyID(s.Layout, b.Changes[position].Row)}
		return nil
	}
	var keyed []int
	for position, c := range b.Changes {
		if c.Effect.Op != row.Truncate {
			keyed = append(keyed, position)
			continue
		}
		switch due, err := s.truncateIsDue(ctx, fold.StampOf(fold.Topic(b.Stream), c.Record)); {
		case err != nil:
			return nil, err
		case due:
			found[position].Standing = Undeleted
		default:
			found[position].Standing = Superseded
		}
	}
	if err := (rowsql.Bisection{Conn: conn, Try: judge, Blames: s.BlamesRow, Refused: unreadable}).Run(ctx, keyed); err != nil {
		return nil, err
	}
	differs, err := s.differing(ctx, b, current, opts.Ignored)
	if err != nil {
		return nil, err
	}
	// The live group may have changed a row since its position was read. Positions only move forward, so a second look tells.
	var suspects []int
	for i, position := range current {
		if len(differs[i]) > 0 {
			suspects, found[position].Differs = append(suspects, position), differs[i]
		}
	}
	err = judge(ctx, suspects)
	for _, position := range suspects {
		if found[position].Standing != Current {
			found[position].Differs = nil
		}
	}
	return found, err
}

func (s *stateReader) standing(c *fold.Change, state *fold.State) Standing {
	switch age := s.rules.AgeOf(c, state); {
	case age == fold.Older:
		return Superseded
	case c.Op == row.Upsert && !state.Row.Exists:
		return Missing
	case !state.Row.Exists, age == fold.Same && (c.Op == row.Upsert || s.rules.Soft):
		return Current
	case c.Op == row.Upsert:
		return Behind
	}
	return Undeleted
}
