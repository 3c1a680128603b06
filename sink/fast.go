package sink

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
)

// fast bets that the marks are right. If the new rows meet no conflict and every
// seen key has its row, the table is what the plain write would have made it.
// The missing rows are never added here: a second sorted run can deadlock.
func (t *Table) fast(b *Batch, marks *Marks) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (written, error) {
		isFresh := func(key int) bool { return !marks.Seen[key] }
		fresh := b.rows(isFresh)
		seen := b.rows(func(key int) bool { return marks.Seen[key] })
		copyFresh := func() error { return t.copyRows(ctx, conn, fresh) }
		confirmSeen := func() error {
			if len(seen) == 0 {
				return nil
			}
			marks.Wait(ctx)
			stored, err := t.allStored(ctx, conn, seen)
			if err == nil && !stored {
				return errLostBet
			}
			return err
		}
		steps := []func() error{copyFresh, confirmSeen}
		if !t.key.exact {
			// A seen key must not be confirmed by a later record's row, whose key is another spelling of it.
			slices.Reverse(steps)
		}
		for _, step := range steps {
			if err := step(); err != nil {
				return written{}, err
			}
		}
		w := written{inserted: len(fresh)}
		if t.answers() {
			w.fresh = b.firsts(isFresh)
		}
		return w, nil
	}
}

func (t *Table) copyRows(ctx context.Context, conn *pgx.Conn, rows []row.Row) error {
	if len(rows) == 0 {
		return nil
	}
	set, err := t.completeRows(ctx, conn, rows)
	if err != nil {
		return err
	}
	if t.ledger != nil {
		if err := t.ledger.copyEntries(ctx, conn, set); err != nil {
			return err
		}
		set = t.ledger.byPartition(set)
	}
	return t.copyInto(ctx, conn, t.Name, t.names(set.sent), set)
}
