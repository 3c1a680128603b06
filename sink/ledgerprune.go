package sink

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/slice"
)

// prunePages is how much of a ledger one transaction prunes: about 10,000 entries.
const prunePages = 64

// PruneLedger removes the entries whose rows are gone from a ledger route's key
// space, and returns their number. It is safe beside running members and may be
// interrupted. After each batch it tells progress how many of the ledger's pages it has read.
func (db *DB) PruneLedger(ctx context.Context, route config.Route, progress func(done, pages int64)) (removed int64, err error) {
	var s *catalog.KeySpace
	var done, pages int64
	describe := func(tx pgx.Tx) (err error) {
		if s, err = catalog.ReadKeySpace(ctx, tx, route, db.routes, true); err != nil {
			return err
		}
		return tx.QueryRow(ctx, `select coalesce(pg_relation_size(to_regclass($1)), 0) / current_setting('block_size')::int`,
			s.Ledger).Scan(&pages)
	}
	for err = db.Unbounded(ctx, describe); err == nil && done < pages; {
		var n int64
		end := min(done+prunePages, pages)
		err = db.Unbounded(ctx, func(tx pgx.Tx) (err error) {
			n, err = prune(ctx, tx, s, done, end)
			return err
		})
		if err == nil {
			removed, done = removed+n, end
			progress(done, pages)
		} else if errors.Is(err, errSpaceChanged) {
			err = db.Unbounded(ctx, describe)
		}
	}
	if err != nil {
		return removed, fmt.Errorf("table %s: prune its ledger: %w", route.Table, err)
	}
	return removed, nil
}

// prune works as a writer does: it locks the entries that seem to have no row, and
// looks again in a new statement. It passes over those that a writer holds.
func prune(ctx context.Context, tx pgx.Tx, s *catalog.KeySpace, fromPage, toPage int64) (int64, error) {
	var opening pgx.Batch
	queueSpaceGuard(&opening, s, sharedLockSQL)
	if err := tx.SendBatch(ctx, &opening).Close(); err != nil {
		return 0, err
	}
	var suspects []string
	err := tx.QueryRow(ctx, fmt.Sprintf(`select array(select ctid::text from %s as entry
		where ctid >= '(%d,0)' and ctid < '(%d,0)' and %s for update of entry skip locked)`,
		s.Ledger, fromPage, toPage, rowlessSQL(s, true))).Scan(&suspects)
	if err != nil || len(suspects) == 0 {
		return 0, err
	}
	tag, err := tx.Exec(ctx, fmt.Sprintf("delete from %s as entry where ctid = any($1::text[]::tid[]) and %s",
		s.Ledger, rowlessSQL(s, false)), suspects)
	return tag.RowsAffected(), err
}

// rowlessSQL is the condition that no table has the row of "entry". With guided,
// it looks only where the entry says.
func rowlessSQL(s *catalog.KeySpace, guided bool) string {
	return strings.Join(slice.Map(s.Tables, func(h catalog.SpaceTable) string {
		conditions := slice.Map(slice.Indexes(len(h.LedgerOrder)), func(i int) string {
			return h.Key.Parts[i].Equal(h.StoredKey(i), "entry."+catalog.LedgerKey(i))
		})
		sql := strings.Join(conditions, " and ")
		if partitioning := s.Remembered(h); guided && h.Indexed() && len(partitioning) > 0 {
			sql += inPartitionSQL(partitioning) + " offset 0"
		}
		return fmt.Sprintf("not exists (select from %s as stored where %s)", h.Name, sql)
	}), " and ")
}
