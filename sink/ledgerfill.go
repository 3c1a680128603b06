package sink

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
)

// FillLedger gives a ledger route's ledger the keys and the partition values of
// all rows, whoever wrote them. Writes to the key space wait for it.
func (db *DB) FillLedger(ctx context.Context, route config.Route) error {
	if _, err := db.fill(ctx, route, true); err != nil {
		return fmt.Errorf("table %s: fill its ledger: %w", route.Table, err)
	}
	return nil
}

// KeySpaceName returns the name of a ledger route's key space.
func (db *DB) KeySpaceName(ctx context.Context, route config.Route) (name string, err error) {
	err = db.Unbounded(ctx, func(tx pgx.Tx) error {
		s, err := catalog.ReadKeySpace(ctx, tx, route, db.routes, false)
		if err != nil {
			return fmt.Errorf("table %s: %w", route.Table, err)
		}
		name = s.Name
		return nil
	})
	return name, err
}

// Filling reports whether a ledger is being filled, which no timeout bounds.
func (db *DB) Filling() bool { return db.fills.Load() > 0 }

// fill is one transaction, so a table is registered only with all of its keys.
func (db *DB) fill(ctx context.Context, route config.Route, again bool) (s *catalog.KeySpace, err error) {
	db.fills.Add(1)
	defer db.fills.Add(-1)
	err = db.Unbounded(ctx, func(tx pgx.Tx) error {
		if s, err = catalog.ReadKeySpace(ctx, tx, route, db.routes, true); err != nil || s.Ready() && !again {
			return err
		}
		if _, err := tx.Exec(ctx, exclusiveLockSQL, spaceLockName(s)); err != nil {
			return err
		}
		// Another member may have done it all in the meantime.
		if s, err = catalog.ReadKeySpace(ctx, tx, route, db.routes, true); err != nil {
			return err
		}
		if s, err = createLedger(ctx, tx, s); err != nil {
			return err
		}
		for _, h := range s.Tables {
			h.Filled = h.Filled && !again
			if !h.Complete() {
				if err := fillFrom(ctx, tx, s, h); err != nil {
					return err
				}
			}
		}
		s, err = catalog.ReadKeySpace(ctx, tx, route, db.routes, true)
		return err
	})
	return s, err
}

// createLedger runs the DDL that the key space needs, and returns the space as that leaves it.
func createLedger(ctx context.Context, tx pgx.Tx, s *catalog.KeySpace) (*catalog.KeySpace, error) {
	sql := s.CreateSQL()
	if sql == "" {
		return s, nil
	}
	_, err := tx.Exec(ctx, sql)
	if pg.HasCode(err, pg.CodeNoPrivilege) {
		return nil, catalog.Unsuitable("%v; have an administrator run:\n%sGRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s;",
			err, sql, s.Ledger, pg.Quote(tx.Conn().Config().User))
	}
	if err != nil {
		return nil, err
	}
	return s.AfterDDL(ctx, tx)
}

const (
	// A table that moves to another key space, as a renamed one may, leaves its old one, where its keys would go out of date.
	leaveSQL = `delete from oncesink.ledger_tables
		where (table_name = $2 or table_oid = $4::oid)
			and (key_space = $1 or key_columns @> $3::text[] and key_columns <@ $3::text[]) returning ledger::oid`
	registerSQL = `insert into oncesink.ledger_tables (key_space, table_name, key_columns, table_oid, ledger, attached)
		values ($1, $2, $3::text[], $4::oid, $5::regclass, $6::text[])`
	abandonedSQL = `select 'drop table ' || oid::regclass from pg_class
		where oid = any($1::oid[]) and relnamespace = 'oncesink'::regnamespace and relname ~ ` + catalog.LedgerNamePattern + `
			and pg_has_role(relowner, 'usage') and oid not in (select ledger from oncesink.ledger_tables)`
)

// fillFrom adds the keys of a table that the ledger may lack, and registers it.
// It drops the ledgers that this leaves with no table.
func fillFrom(ctx context.Context, tx pgx.Tx, s *catalog.KeySpace, h catalog.SpaceTable) error {
	partitioning := s.Remembered(h)
	sources, err := h.UnfilledRows(ctx, tx)
	if err != nil {
		return err
	}
	for _, source := range sources {
		from := fmt.Sprintf("%s and num_nulls(%s) = 0", source, h.Key.SQL())
		firsts := firstOfEachKeySQL(h, partitioning, from, "")
		if _, err := tx.Exec(ctx, insertEntriesSQL(s, h, partitioning, firsts, moveSQL(partitioning))); err != nil {
			return err
		}
	}
	rows, _ := tx.Query(ctx, leaveSQL, s.Name, h.Name, h.LedgerOrder, h.OID)
	left, err := pgx.CollectRows(rows, pgx.RowTo[uint32])
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, registerSQL, s.Name, h.Name, h.LedgerOrder, h.OID, s.Ledger, h.Attached); err != nil {
		return err
	}
	rows, _ = tx.Query(ctx, abandonedSQL, left)
	drops, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err == nil && len(drops) > 0 {
		_, err = tx.Exec(ctx, strings.Join(drops, ";"))
	}
	return err
}
