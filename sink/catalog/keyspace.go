package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/zeebo/xxh3"

	"oncesink/config"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// KeySpace is a ledger and the tables that share it, as the catalog described them at one moment.
type KeySpace struct {
	Name string
	// Ledger is the ledger's table. Its name depends on the key's types, so a
	// retyped key gets a new one.
	Ledger string
	// ledgerColumns is empty where the ledger does not exist, or cannot be read.
	ledgerColumns []string
	// Tables starts with the route's own table.
	Tables []SpaceTable
	// fingerprint is empty until the oncesink schema can be read.
	fingerprint string
}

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
		where nspname = 'oncesink' and 'oncesink.' || relname = $1
			and ($2 or has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')))`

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

// ReadKeySpace describes a ledger route's key space. Its tables are those that
// any member has registered, and those of routes.
//
// Unless writer is set, it leaves out what the role cannot read, which only makes lookups slower.
func ReadKeySpace(ctx context.Context, tx pgx.Tx, route config.Route, routes []config.Route, writer bool) (*KeySpace, error) {
	rel, err := ReadRelation(ctx, tx, route.Table)
	if err != nil {
		return nil, err
	}
	own, err := readSpaceTable(ctx, tx, rel, route.Key, route.KeySpace != "")
	if err != nil {
		return nil, err
	}
	s := &KeySpace{Name: own.spaceName(route), Tables: []SpaceTable{own}}
	s.Ledger = fmt.Sprintf("oncesink.ledger_%016x", xxh3.HashString(s.Name+"\x00"+strings.Join(own.keyTypes, ",")))
	registered, err := s.readRegistrations(ctx, tx, writer)
	if err != nil {
		return nil, err
	}
	for _, other := range routes {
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
	if err := tx.QueryRow(ctx, readableColumnsSQL, s.Ledger, writer).Scan(&s.ledgerColumns); err != nil {
		return nil, err
	}
	return s, s.checkLedger(ctx, tx)
}

// checkLedger refuses a ledger that a crash would empty. If it has been emptied, the tables that have rows must fill it again.
func (s *KeySpace) checkLedger(ctx context.Context, tx pgx.Tx) error {
	if len(s.ledgerColumns) == 0 {
		return nil
	}
	var unlogged bool
	err := tx.QueryRow(ctx, `select relpersistence <> 'p' from pg_class where oid = $1::regclass`, s.Ledger).Scan(&unlogged)
	if err != nil {
		return err
	}
	if unlogged {
		return UnloggedError(s.Ledger)
	}
	for i := range s.Tables {
		h := &s.Tables[i]
		if !h.Filled {
			continue
		}
		sql := fmt.Sprintf("select exists(select from %s) or not exists(select from %s where num_nulls(%s) = 0)",
			s.Ledger, h.Name, h.Key.SQL())
		if err := tx.QueryRow(ctx, sql).Scan(&h.Filled); err != nil {
			return err
		}
	}
	return nil
}

func (s *KeySpace) readRegistrations(ctx context.Context, tx pgx.Tx, writer bool) ([]registration, error) {
	var columns []string
	if err := tx.QueryRow(ctx, readableColumnsSQL, "oncesink.ledger_tables", writer).Scan(&columns); err != nil || len(columns) == 0 {
		return nil, err
	}
	// The fingerprint comes first: a change that follows it fails the next write's guard.
	if err := tx.QueryRow(ctx, spaceFingerprintSQL, s.Name).Scan(&s.fingerprint); err != nil {
		return nil, err
	}
	rows, _ := tx.Query(ctx, registrationsSQL, s.Name)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[registration])
}

// readPeer returns another table's relation, or false if there is no such table.
func readPeer(ctx context.Context, tx pgx.Tx, name string) (Relation, bool, error) {
	rel, err := ReadRelation(ctx, tx, name)
	if _, gone := errors.AsType[*UnsuitableError](err); gone {
		return rel, false, nil
	}
	return rel, err == nil, err
}

// expect takes in the table of another ledger route, if that is in the key space.
func (s *KeySpace) expect(ctx context.Context, tx pgx.Tx, route, other config.Route) error {
	if route.KeySpace == "" && other.KeySpace == "" {
		return nil
	}
	rel, exists, err := readPeer(ctx, tx, other.Table)
	own, shared := s.Tables[0], other.KeySpace == route.KeySpace
	if !exists || !shared && rel.OID != own.OID {
		return err
	}
	h, err := readSpaceTable(ctx, tx, rel, other.Key, true)
	switch {
	case err != nil:
		return fmt.Errorf("route %s: %w", other.Name, err)
	case !shared && slices.Equal(h.Key.Columns, own.Key.Columns):
		return Unsuitable("route %s loads it by the same key, in another key space; give both the same key_space", other.Name)
	case !shared:
		return nil
	}
	return s.add(h)
}

// admit takes in a registered table.
func (s *KeySpace) admit(ctx context.Context, tx pgx.Tx, r registration) error {
	if s.table(r.Table) == nil {
		rel, exists, err := readPeer(ctx, tx, r.Table)
		if !exists {
			return err
		}
		h, err := readSpaceTable(ctx, tx, rel, r.KeyColumns, true)
		if err == nil {
			err = s.add(h)
		}
		if err != nil {
			return fmt.Errorf("%s is in the key space %s: %w; "+
				"if it no longer belongs there, run: DELETE FROM oncesink.ledger_tables WHERE table_name = %s;",
				r.Table, s.Name, err, pg.Literal(r.Name))
		}
	}
	if h := s.table(r.Table); h != nil {
		h.Filled = r.TableOID == h.OID && r.Ledger == s.Ledger && slices.Equal(r.KeyColumns, h.LedgerOrder)
		h.registered = r.Attached
	}
	return nil
}

func (s *KeySpace) table(table string) *SpaceTable {
	if at := slices.IndexFunc(s.Tables, func(h SpaceTable) bool { return h.Name == table }); at >= 0 {
		return &s.Tables[at]
	}
	return nil
}

func (s *KeySpace) add(h SpaceTable) error {
	own, known := s.Tables[0], s.table(h.Name)
	reordered := !slices.Equal(h.LedgerOrder, own.LedgerOrder) &&
		slices.Equal(slices.Sorted(slices.Values(h.LedgerOrder)), slices.Sorted(slices.Values(own.LedgerOrder)))
	switch {
	case reordered, known != nil && !slices.Equal(known.LedgerOrder, h.LedgerOrder):
		return Unsuitable("the routes of the key space %s name the key of %s in different ways; "+
			"list the same columns in the same order", s.Name, h.Name)
	case !slices.Equal(h.keyTypes, own.keyTypes):
		return Unsuitable("the keys of the key space %s must have the same types and collations, but %s has (%s) and %s has (%s)",
			s.Name, own.Name, strings.Join(own.keyTypes, ", "), h.Name, strings.Join(h.keyTypes, ", "))
	case known == nil:
		s.Tables = append(s.Tables, h)
	}
	return nil
}

// Ready reports whether the ledger has the keys of all its tables.
func (s *KeySpace) Ready() bool {
	return s.fingerprint != "" && !slices.ContainsFunc(s.Tables, func(h SpaceTable) bool { return !h.Complete() })
}

// Remembered returns those of a table's partition columns that the ledger has columns for.
func (s *KeySpace) Remembered(h SpaceTable) []PartitionColumn {
	return slices.DeleteFunc(slices.Clone(h.PartitionColumns), func(p PartitionColumn) bool {
		return !slices.Contains(s.ledgerColumns, p.LedgerColumn())
	})
}

// KeyList names the ledger's key columns.
func (s *KeySpace) KeyList() string {
	return strings.Join(slice.Map(slice.Indexes(len(s.Tables[0].LedgerOrder)), LedgerKey), ", ")
}

// QueueCheck queues a query that fails with changed if the key space is no longer as described.
func (s *KeySpace) QueueCheck(batch *pgx.Batch, changed error) {
	batch.Queue(spaceFingerprintSQL, s.Name).QueryRow(sameFingerprint(s.fingerprint, changed))
}

// AfterDDL returns the description with the columns that the ledger has after its DDL has run.
func (s *KeySpace) AfterDDL(ctx context.Context, q pg.Querier) (*KeySpace, error) {
	created := *s
	created.ledgerColumns = nil
	return &created, q.QueryRow(ctx, readableColumnsSQL, s.Ledger, true).Scan(&created.ledgerColumns)
}

// KeepsLedgerOn reports whether a route has a ledger whose key is the named columns.
func KeepsLedgerOn(route config.Route, names []string) bool {
	columns := slice.Map(names, func(name string) (c Column) {
		c.Name = name
		return c
	})
	key, err := keyColumns(columns, route.Key)
	return route.UniqueBy == config.UniqueByLedger && err == nil && slices.Equal(key, names)
}
