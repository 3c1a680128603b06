package sink

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
)

// prunePages is how much of a ledger one transaction prunes: about 10,000 entries.
const prunePages = 64

// PruneLedger removes the entries whose rows are gone from a ledger route's key
// space, and returns their number. It is safe beside running members and may be
// interrupted. After each batch it tells progress how many of the ledger's pages it has read.
func (db *DB) PruneLedger(ctx context.Context, route config.Route, progress func(done, pages int64)) (removed int64, err error) {
	var s *keySpace
	var done, pages int64
	describe := func(tx pgx.Tx) (err error) {
		if s, err = db.readKeySpace(ctx, tx, route, true); err != nil {
			return err
		}
		return tx.QueryRow(ctx, `select coalesce(pg_relation_size(to_regclass($1)), 0) / current_setting('block_size')::int`, s.ledger).Scan(&pages)
	}
	for err = db.patiently(ctx, describe); err == nil && done < pages; {
		var n int64
		end := min(done+prunePages, pages)
		err = db.patiently(ctx, func(tx pgx.Tx) (err error) {
			n, err = s.prune(ctx, tx, done, end)
			return err
		})
		if err == nil {
			removed, done = removed+n, end
			progress(done, pages)
		} else if errors.Is(err, errSpaceChanged) {
			err = db.patiently(ctx, describe)
		}
	}
	if err != nil {
		return removed, fmt.Errorf("table %s: prune its ledger: %w", route.Table, err)
	}
	return removed, nil
}

// prune works as a writer does: it locks the entries that seem to have no row, and
// looks again in a new statement. It passes over those that a writer holds.
func (s *keySpace) prune(ctx context.Context, tx pgx.Tx, fromPage, toPage int64) (int64, error) {
	var opening pgx.Batch
	opening.Queue(sharedLockSQL, s.lockName())
	s.queueGuard(&opening)
	if err := tx.SendBatch(ctx, &opening).Close(); err != nil {
		return 0, err
	}
	var suspects []string
	err := tx.QueryRow(ctx, fmt.Sprintf(`select array(select ctid::text from %s as entry
		where ctid >= '(%d,0)' and ctid < '(%d,0)' and %s for update of entry skip locked)`, s.ledger, fromPage, toPage, s.rowlessSQL(true))).Scan(&suspects)
	if err != nil || len(suspects) == 0 {
		return 0, err
	}
	tag, err := tx.Exec(ctx, fmt.Sprintf("delete from %s as entry where ctid = any($1::text[]::tid[]) and %s", s.ledger, s.rowlessSQL(false)), suspects)
	return tag.RowsAffected(), err
}

// rowlessSQL is the condition that no table has the row of "entry". With guided,
// it looks only where the entry says.
func (s *keySpace) rowlessSQL(guided bool) string {
	return strings.Join(pluck(s.holders, func(h holder) string {
		conditions := pluck(allPositions(len(h.paired)), func(i int) string {
			return h.key.parts[i].equal(h.storedKey(i), "entry."+ledgerKey(i))
		})
		sql := strings.Join(conditions, " and ")
		if places := s.remembered(h); guided && h.indexed() && len(places) > 0 {
			sql += inPlaceSQL(places) + " offset 0"
		}
		return fmt.Sprintf("not exists (select from %s as stored where %s)", h.Name, sql)
	}), " and ")
}
