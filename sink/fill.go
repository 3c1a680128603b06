package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
)

// NeedsFill reports whether the route has a ledger that has yet to be given the keys of existing rows.
func (t *Table) NeedsFill() bool { return t.ledger != nil && !t.ledger.space().ready() }

// PendingLedgerSQL returns the statements that create the route's ledger, for an
// administrator to run where the role may not. It is empty if there is nothing to create.
func (t *Table) PendingLedgerSQL() string {
	if t.ledger == nil {
		return ""
	}
	return t.ledger.space().createSQL()
}

// Prepare does what precedes a table's first write: it remembers a key that the route does not set, and creates and
// fills the route's ledger. Any number of members may call it at once. Write does the same when it has to.
func (t *Table) Prepare(ctx context.Context) error {
	// The next write reports a changed table to a caller that can load it again.
	if err := t.rememberKey(ctx); err != nil && !errors.Is(err, ErrTableChanged) {
		return err
	}
	return t.prepareLedger(ctx)
}

func (t *Table) prepareLedger(ctx context.Context) error {
	if t.ledger == nil {
		return nil
	}
	t.ledger.preparing.Lock()
	defer t.ledger.preparing.Unlock()
	s, err := t.db.fill(ctx, t.route, false)
	if err != nil {
		return fmt.Errorf("table %s: fill its ledger: %w", t.Name, err)
	}
	t.ledger.current.Store(s)
	return nil
}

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
	err = db.patiently(ctx, func(tx pgx.Tx) error {
		s, err := db.readKeySpace(ctx, tx, route, false)
		if err != nil {
			return fmt.Errorf("table %s: %w", route.Table, err)
		}
		name = s.name
		return nil
	})
	return name, err
}

// Filling reports whether a ledger is being filled, which no timeout bounds.
func (db *DB) Filling() bool { return db.fills.Load() > 0 }

// fill is one transaction, so a table is registered only with all of its keys.
func (db *DB) fill(ctx context.Context, route config.Route, again bool) (s *keySpace, err error) {
	db.fills.Add(1)
	defer db.fills.Add(-1)
	err = db.patiently(ctx, func(tx pgx.Tx) error {
		if s, err = db.readKeySpace(ctx, tx, route, true); err != nil || s.ready() && !again {
			return err
		}
		if _, err := tx.Exec(ctx, exclusiveLockSQL, s.lockName()); err != nil {
			return err
		}
		// Another member may have done it all in the meantime.
		if s, err = db.readKeySpace(ctx, tx, route, true); err != nil {
			return err
		}
		if err := s.create(ctx, tx); err != nil {
			return err
		}
		for _, h := range s.holders {
			h.filled = h.filled && !again
			if !h.complete() {
				if err := s.fillFrom(ctx, tx, h); err != nil {
					return err
				}
			}
		}
		s, err = db.readKeySpace(ctx, tx, route, true)
		return err
	})
	return s, err
}

func (s *keySpace) createSQL() string {
	var sql strings.Builder
	if len(s.ledgerColumns) == 0 {
		fmt.Fprintf(&sql, "CREATE TABLE %s (", s.ledger)
		for i, typ := range s.holders[0].keyTypes {
			fmt.Fprintf(&sql, "%s %s, ", ledgerKey(i), typ)
		}
		fmt.Fprintf(&sql, "PRIMARY KEY (%s));\nCOMMENT ON TABLE %s IS %s;\n", s.keyList(), s.ledger, literal("The keys of "+s.name))
	}
	have := slices.Clone(s.ledgerColumns)
	for _, h := range s.holders {
		for _, p := range h.places {
			if !h.filled && !slices.Contains(have, p.name()) {
				have = append(have, p.name())
				fmt.Fprintf(&sql, "ALTER TABLE %s ADD %s %s;\n", s.ledger, p.name(), p.Type)
			}
		}
	}
	return sql.String()
}

func (s *keySpace) create(ctx context.Context, tx pgx.Tx) error {
	sql := s.createSQL()
	if sql == "" {
		return nil
	}
	_, err := tx.Exec(ctx, sql)
	if hasCode(err, codeNoPrivilege) {
		return unsuitable("%v; have an administrator run:\n%sGRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s;",
			err, sql, s.ledger, quote(tx.Conn().Config().User))
	}
	if err != nil {
		return err
	}
	return tx.QueryRow(ctx, readableColumnsSQL, s.ledger, true).Scan(&s.ledgerColumns)
}

const (
	// A table that moves to another key space, as a renamed one may, leaves its old one, where its keys would go out of date.
	leaveSQL = `delete from oncesink.ledger_tables
		where (table_name = $2 or table_oid = $4::oid) and (key_space = $1 or key_columns @> $3::text[] and key_columns <@ $3::text[]) returning ledger::oid`
	registerSQL = `insert into oncesink.ledger_tables (key_space, table_name, key_columns, table_oid, ledger, attached)
		values ($1, $2, $3::text[], $4::oid, $5::regclass, $6::text[])`
	abandonedSQL = `select 'drop table ' || oid::regclass from pg_class
		where oid = any($1::oid[]) and relnamespace = 'oncesink'::regnamespace and relname ~ ` + ledgerNamePattern + `
			and pg_has_role(relowner, 'usage') and oid not in (select ledger from oncesink.ledger_tables)`
)

// fillFrom adds the keys of a table that the ledger may lack, and registers it.
// It drops the ledgers that this leaves with no table.
func (s *keySpace) fillFrom(ctx context.Context, tx pgx.Tx, h holder) error {
	places := s.remembered(h)
	sources, err := h.unfilledRows(ctx, tx)
	if err != nil {
		return err
	}
	for _, source := range sources {
		from := fmt.Sprintf("%s and num_nulls(%s) = 0", source, h.key.sql())
		if _, err := tx.Exec(ctx, s.insertSQL(h, places, firstOfEachKeySQL(h, places, from, ""), moveSQL(places))); err != nil {
			return err
		}
	}
	rows, _ := tx.Query(ctx, leaveSQL, s.name, h.Name, h.paired, h.OID)
	left, err := pgx.CollectRows(rows, pgx.RowTo[uint32])
	if err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, registerSQL, s.name, h.Name, h.paired, h.OID, s.ledger, h.attached); err != nil {
		return err
	}
	rows, _ = tx.Query(ctx, abandonedSQL, left)
	drops, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err == nil && len(drops) > 0 {
		_, err = tx.Exec(ctx, strings.Join(drops, ";"))
	}
	return err
}
