package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"oncesink/config"
)

// keySpace is a ledger and the tables that share it, as the catalog described them at one moment.
type keySpace struct {
	name string
	// ledger is the ledger's table. Its name depends on the key's types, so a
	// retyped key gets a new one.
	ledger string
	// ledgerColumns is empty where the ledger does not exist, or cannot be read.
	ledgerColumns []string
	// holders starts with the route's own table.
	holders []holder
	// fingerprint is empty until the oncesink schema can be read.
	fingerprint string
}

// errSpaceChanged means that the key space must be prepared before the write is tried again.
var errSpaceChanged = errors.New("the key space changed")

// Expect names all routes of the configuration, so that the rows of every table
// in a key space count from the first write to any of them. Call it before LoadTable.
func (db *DB) Expect(routes []config.Route) { db.routes = routes }

// registration is a row of oncesink.ledger_tables.
type registration struct {
	// Name is the one that the table was registered under, and Table the one that it has now.
	Name, Table string
	KeyColumns  []string
	TableOID    uint32
	Ledger      string
	Attached    []string
}

const (
	// The catalog answers even a role that may not use the schema.
	readableColumnsSQL = `select array(select attname::text from pg_namespace n
		join pg_class c on relnamespace = n.oid join pg_attribute on attrelid = c.oid and attnum > 0 and not attisdropped
		where nspname = 'oncesink' and 'oncesink.' || relname = $1 and ($2 or has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')))`

	// A registration follows its table to a new name, unless another table has taken the old one.
	registeredSQL = ` from oncesink.ledger_tables left join pg_class present on present.oid = coalesce(to_regclass(table_name), table_oid)
		left join pg_namespace n on n.oid = relnamespace where key_space = $1`

	// Commands that only read may meet a schema that has no column "attached" yet.
	registrationsSQL = `select table_name, format('%I.%I', nspname, relname), key_columns, table_oid::oid,
		coalesce((select 'oncesink.' || relname from pg_class where oid = ledger), ''),
		nullif(to_jsonb(ledger_tables) -> 'attached', 'null')` + registeredSQL + ` and present.oid is not null order by table_name`

	spaceFingerprintSQL = `
select concat('#', array(select concat(table_name, key_columns, table_oid::oid, present.oid, nspname, relname,
	(select concat(oid, relpersistence, relfilenode) from pg_class where oid = ledger),
	` + attachmentsFingerprintSQL + `,
	array(select xmin from pg_attribute where attrelid = present.oid and attnum > 0 order by attnum),
	array(select xmin from pg_index where indrelid = present.oid order by indexrelid))` + registeredSQL + ` order by table_name))`
)

// readKeySpace describes a ledger route's key space. Its tables are those that
// any member has registered, and those of this configuration. It writes nothing.
//
// A reader does without what its role cannot read, and is only slower for it.
func (db *DB) readKeySpace(ctx context.Context, tx pgx.Tx, route config.Route, writer bool) (*keySpace, error) {
	rel, err := readRelation(ctx, tx, route.Table)
	if err != nil {
		return nil, err
	}
	own, err := readHolder(ctx, tx, rel, route.Key, route.KeySpace != "")
	if err != nil {
		return nil, err
	}
	s := &keySpace{name: own.spaceName(route), holders: []holder{own}}
	s.ledger = fmt.Sprintf("oncesink.ledger_%016x", xxh3.HashString(s.name+"\x00"+strings.Join(own.keyTypes, ",")))
	registered, err := s.readRegistrations(ctx, tx, writer)
	if err != nil {
		return nil, err
	}
	for _, other := range db.routes {
		if other.UniqueBy == config.UniqueByLedger && other.Name != route.Name {
			if err := s.expect(ctx, tx, route, other); err != nil {
				return nil, err
			}
		}
	}
	for _, r := range registered {
		if err := s.admit(ctx, tx, r); err != nil {
			return nil, err
		}
	}
	if err := tx.QueryRow(ctx, readableColumnsSQL, s.ledger, writer).Scan(&s.ledgerColumns); err != nil {
		return nil, err
	}
	return s, s.checkLedger(ctx, tx)
}

// checkLedger refuses a ledger that a crash would empty. If it has been emptied, the tables that have rows must fill it again.
func (s *keySpace) checkLedger(ctx context.Context, tx pgx.Tx) error {
	if len(s.ledgerColumns) == 0 {
		return nil
	}
	var unlogged bool
	if err := tx.QueryRow(ctx, `select relpersistence <> 'p' from pg_class where oid = $1::regclass`, s.ledger).Scan(&unlogged); err != nil {
		return err
	}
	if unlogged {
		return unloggedError(s.ledger)
	}
	for i := range s.holders {
		h := &s.holders[i]
		if !h.filled {
			continue
		}
		sql := fmt.Sprintf("select exists(select from %s) or not exists(select from %s where num_nulls(%s) = 0)", s.ledger, h.Name, h.key.sql())
		if err := tx.QueryRow(ctx, sql).Scan(&h.filled); err != nil {
			return err
		}
	}
	return nil
}

func (s *keySpace) readRegistrations(ctx context.Context, tx pgx.Tx, writer bool) ([]registration, error) {
	var columns []string
	if err := tx.QueryRow(ctx, readableColumnsSQL, "oncesink.ledger_tables", writer).Scan(&columns); err != nil || len(columns) == 0 {
		return nil, err
	}
	// The fingerprint comes first: a change that follows it fails the next write's guard.
	if err := tx.QueryRow(ctx, spaceFingerprintSQL, s.name).Scan(&s.fingerprint); err != nil {
		return nil, err
	}
	rows, _ := tx.Query(ctx, registrationsSQL, s.name)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[registration])
}

// readPeer returns another table's relation, or false if there is no such table.
func readPeer(ctx context.Context, tx pgx.Tx, name string) (relation, bool, error) {
	rel, err := readRelation(ctx, tx, name)
	if _, gone := errors.AsType[*UnsuitableError](err); gone {
		return rel, false, nil
	}
	return rel, err == nil, err
}

// expect takes in the table of another ledger route, if that is in the key space.
func (s *keySpace) expect(ctx context.Context, tx pgx.Tx, route, other config.Route) error {
	if route.KeySpace == "" && other.KeySpace == "" {
		return nil
	}
	rel, exists, err := readPeer(ctx, tx, other.Table)
	own, shared := s.holders[0], other.KeySpace == route.KeySpace
	if !exists || !shared && rel.OID != own.OID {
		return err
	}
	h, err := readHolder(ctx, tx, rel, other.Key, true)
	switch {
	case err != nil:
		return fmt.Errorf("route %s: %w", other.Name, err)
	case !shared && slices.Equal(h.key.columns, own.key.columns):
		return unsuitable("route %s loads it by the same key, in another key space; give both the same key_space", other.Name)
	case !shared:
		return nil
	}
	return s.add(h)
}

// admit takes in a registered table.
func (s *keySpace) admit(ctx context.Context, tx pgx.Tx, r registration) error {
	if s.holder(r.Table) == nil {
		rel, exists, err := readPeer(ctx, tx, r.Table)
		if !exists {
			return err
		}
		h, err := readHolder(ctx, tx, rel, r.KeyColumns, true)
		if err == nil {
			err = s.add(h)
		}
		if err != nil {
			return fmt.Errorf("%s is in the key space %s: %w; if it no longer belongs there, run: DELETE FROM oncesink.ledger_tables WHERE table_name = %s;",
				r.Table, s.name, err, literal(r.Name))
		}
	}
	if h := s.holder(r.Table); h != nil {
		h.filled = r.TableOID == h.OID && r.Ledger == s.ledger && slices.Equal(r.KeyColumns, h.paired)
		h.registered = r.Attached
	}
	return nil
}

func (s *keySpace) holder(table string) *holder {
	if at := slices.IndexFunc(s.holders, func(h holder) bool { return h.Name == table }); at >= 0 {
		return &s.holders[at]
	}
	return nil
}

func (s *keySpace) add(h holder) error {
	own, known := s.holders[0], s.holder(h.Name)
	reordered := !slices.Equal(h.paired, own.paired) && slices.Equal(slices.Sorted(slices.Values(h.paired)), slices.Sorted(slices.Values(own.paired)))
	switch {
	case reordered, known != nil && !slices.Equal(known.paired, h.paired):
		return unsuitable("the routes of the key space %s name the key of %s in different ways; list the same columns in the same order", s.name, h.Name)
	case !slices.Equal(h.keyTypes, own.keyTypes):
		return unsuitable("the keys of the key space %s must have the same types and collations, but %s has (%s) and %s has (%s)",
			s.name, own.Name, strings.Join(own.keyTypes, ", "), h.Name, strings.Join(h.keyTypes, ", "))
	case known == nil:
		s.holders = append(s.holders, h)
	}
	return nil
}

// ready reports whether the ledger has the keys of all its tables.
func (s *keySpace) ready() bool {
	return s.fingerprint != "" && !slices.ContainsFunc(s.holders, func(h holder) bool { return !h.complete() })
}

func (s *keySpace) lockName() string { return "oncesink key space " + s.name }

// queueGuard checks that the key space is as described. It must follow the
// space's lock, which keeps tables from joining until the transaction ends.
func (s *keySpace) queueGuard(batch *pgx.Batch) {
	// The ledger's own lock keeps it from being truncated after the check.
	batch.Queue("lock table " + s.ledger + " in row exclusive mode").Fn = func(results pgx.BatchResults) error {
		_, err := results.Exec()
		if hasCode(err, codeUndefinedTable) {
			return errSpaceChanged
		}
		return err
	}
	batch.Queue(spaceFingerprintSQL, s.name).QueryRow(sameFingerprint(s.fingerprint, errSpaceChanged))
}

// remembered returns those of a table's places that the ledger has columns for.
func (s *keySpace) remembered(h holder) []place {
	return slices.DeleteFunc(slices.Clone(h.places), func(p place) bool { return !slices.Contains(s.ledgerColumns, p.name()) })
}

// keyList names the ledger's key columns.
func (s *keySpace) keyList() string {
	return strings.Join(pluck(allPositions(len(s.holders[0].paired)), ledgerKey), ", ")
}

// MissingIndexes returns a CREATE INDEX statement for each table of a ledger
// route's key space in which a lookup has no index to use.
func (t *Table) MissingIndexes() (statements []string) {
	if t.ledger == nil {
		return nil
	}
	for _, h := range t.ledger.space().holders {
		for _, table := range h.unindexed {
			statements = append(statements, lookupIndexSQL(table, h.paired))
		}
	}
	return statements
}
