package sink

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
)

// Rows can reach a table without its ledger: in a partition or child that is
// attached, or by a route that has another guard. Their keys must then be filled in.

// attachedSQL opens a query with "attached": the tables below $1, each with
// an id that is new whenever it, or a table above it, is attached again.
const attachedSQL = `with recursive attached (relid, id) as (
	select inhrelid, concat(inhrelid, ':', xmin) from pg_inherits where inhparent = $1::oid
	union all
	select inhrelid, concat(id, '/', inhrelid, ':', i.xmin) from attached join pg_inherits i on inhparent = relid)`

// attachmentsFingerprintSQL changes when a table is attached below "present", or a child of it gains an index.
// It visits no partition, so it stays cheap with thousands.
const attachmentsFingerprintSQL = `case present.relkind
	when 'p' then (select concat(count(*), ' ', sum(xmin::text::bigint)) from pg_inherits where inhparent = any(array(
		select partrelid from pg_partitioned_table where pg_partition_root(partrelid) = pg_partition_root(present.oid))))
	else (select concat(count(*), ' ', sum(i.xmin::text::bigint), ' ', count(indrelid))
		from pg_inherits i left join pg_index on indrelid = inhrelid where inhparent = present.oid) end`

// A role needs no grant on a partition. Without one it reads through the parent, where the bounds rule the other partitions out.
const attachedRowsSQL = attachedSQL + `
select case when has_table_privilege(relid, 'select') and has_schema_privilege(relnamespace, 'usage') and not relrowsecurity
	then format('only %s where true', relid::regclass)
	else format('%s where tableoid = %s and %s', $1::oid::regclass, relid, coalesce(pg_get_partition_constraintdef(relid), 'true')) end
from attached join pg_class on oid = relid where id = any($2::text[]) and (relkind = 'f' or relkind = 'r' and pg_relation_size(relid) > 0)`

// readAttached leaves a hypertable's chunks out: they are made by the rows that are written, and never attached.
func (h *holder) readAttached(ctx context.Context, tx pgx.Tx) error {
	err := tx.QueryRow(ctx, attachedSQL+` select array(select id from attached where not $2::bool)`, h.OID, h.Hypertable).Scan(&h.attached)
	slices.Sort(h.attached)
	return err
}

// newcomers returns the ids of the tables that were attached since the ledger was given the table's keys.
// A registration with no list is older than the lists, and is taken to be complete.
func (h *holder) newcomers() []string {
	if h.registered == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(h.attached), func(id string) bool {
		_, known := slices.BinarySearch(h.registered, id)
		return known
	})
}

// complete reports whether the registration covers the table and all that is attached to it.
func (h *holder) complete() bool { return h.filled && h.registered != nil && len(h.newcomers()) == 0 }

// unfilledRows returns, as what follows FROM up to and with a condition, the rows whose keys the ledger may lack.
func (h *holder) unfilledRows(ctx context.Context, tx pgx.Tx) ([]string, error) {
	newcomers := h.newcomers()
	if h.filled && len(newcomers) == 0 {
		return nil, nil
	}
	if !h.filled || len(newcomers) == len(h.attached) && h.Partitioned {
		return []string{h.Name + " where true"}, nil
	}
	rows, _ := tx.Query(ctx, attachedRowsSQL, h.OID, newcomers)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

const (
	mayRegisterSQL = `select exists(select from pg_class where relname = 'ledger_tables' and relnamespace = to_regnamespace('oncesink')
		and has_schema_privilege(relnamespace, 'usage')
		and has_table_privilege(oid, 'select') and has_table_privilege(oid, 'insert') and has_table_privilege(oid, 'delete'))`

	// A registration with no ledger keeps the table in its key space, and asks for a fill.
	outdateSQL = `with old as (delete from oncesink.ledger_tables where table_oid = $1::oid and key_space = $2 returning *)
		insert into oncesink.ledger_tables (key_space, table_name, key_columns, table_oid, ledger)
		select key_space, table_name, key_columns, table_oid, 0 from old`
)

// outdateIdleLedgers marks the table's ledgers that no configured route keeps, before
// the first rows that they will miss. A route that returns to one then fills it again.
func (t *Table) outdateIdleLedgers(ctx context.Context) error {
	if t.ledgersOutdated.Load() {
		return nil
	}
	err := t.db.transact(ctx, new(pgx.Batch), func(ctx context.Context, conn *pgx.Conn) error {
		var permitted bool
		if err := conn.QueryRow(ctx, mayRegisterSQL).Scan(&permitted); err != nil || !permitted {
			return err
		}
		var outdating pgx.Batch
		var space string
		var columns []string
		rows, _ := conn.Query(ctx, `select key_space, key_columns from oncesink.ledger_tables where table_oid = $1::oid and ledger <> 0`,
			t.relation.OID)
		_, err := pgx.ForEachRow(rows, []any{&space, &columns}, func() error {
			keeps := func(route config.Route) bool { return keepsLedgerOn(route, columns) }
			if !keeps(t.route) && !slices.ContainsFunc(t.db.routes, keeps) {
				outdating.Queue(outdateSQL, t.relation.OID, space)
			}
			return nil
		})
		if err != nil {
			return err
		}
		return conn.SendBatch(ctx, &outdating).Close()
	})
	if err != nil {
		return fmt.Errorf("table %s: mark the ledgers that it no longer keeps: %w", t.Name, err)
	}
	t.ledgersOutdated.Store(true)
	return nil
}

// keepsLedgerOn reports whether a route has a ledger whose key is the named columns.
func keepsLedgerOn(route config.Route, names []string) bool {
	columns := pluck(names, func(name string) (c column) {
		c.Name = name
		return c
	})
	key, err := keyColumns(columns, route.Key)
	return route.UniqueBy == config.UniqueByLedger && err == nil && slices.Equal(key, names)
}
