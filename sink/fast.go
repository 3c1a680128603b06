package sink

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
)

// fast assumes that the marks are right. If the new rows meet no conflict and every
// seen key has its row, the table is what the plain write would have made it.
// The missing rows are never added here: a second sorted run can deadlock.
func (ins *inserter) fast(b *Batch, marks *Marks) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (written, error) {
		fresh := b.firsts(func(key int) bool { return !marks.Seen[key] })
		seen := b.firsts(func(key int) bool { return marks.Seen[key] })
		copyFresh := func() error { return ins.copyRows(ctx, conn, b.rows(fresh)) }
		confirmSeen := func() error {
			if len(seen) == 0 {
				return nil
			}
			marks.Lock.Wait(ctx)
			stored, err := ins.stored.allStored(ctx, conn, b.rows(seen))
			if err == nil && !stored {
				return errMarksWrong
			}
			return err
		}
		steps := []func() error{copyFresh, confirmSeen}
		if !ins.Key.Exact {
			// A seen key must not be confirmed by a later record's row, whose key is another spelling of it.
			slices.Reverse(steps)
		}
		for _, step := range steps {
			if err := step(); err != nil {
				return written{}, err
			}
		}
		return written{inserted: fresh}, nil
	}
}

func (ins *inserter) copyRows(ctx context.Context, conn *pgx.Conn, rows []row.Row) error {
	if len(rows) == 0 {
		return nil
	}
	set, err := ins.complete(ctx, conn, rows)
	if err != nil {
		return err
	}
	if ins.ledger != nil {
		if err := ins.ledger.copyEntries(ctx, conn, set); err != nil {
			return err
		}
		set = ins.ledger.byPartition(set)
	}
	return ins.CopyInto(ctx, conn, ins.Name, ins.Names(set.Sent), set)
}
