package catalog

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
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
func (h *SpaceTable) readAttached(ctx context.Context, tx pgx.Tx) error {
	err := tx.QueryRow(ctx, attachedSQL+` select array(select id from attached where not $2::bool)`, h.OID, h.Hypertable).Scan(&h.Attached)
	slices.Sort(h.Attached)
	return err
}

// newlyAttached returns the ids of the tables that were attached since the ledger was given the table's keys.
// A registration with no list is older than the lists, and is taken to be complete.
func (h *SpaceTable) newlyAttached() []string {
	if h.registered == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(h.Attached), func(id string) bool {
		_, known := slices.BinarySearch(h.registered, id)
		return known
	})
}

// Complete reports whether the registration covers the table and all that is attached to it.
func (h *SpaceTable) Complete() bool {
	return h.Filled && h.registered != nil && len(h.newlyAttached()) == 0
}

// UnfilledRows returns, as what follows FROM up to and with a condition, the rows whose keys the ledger may lack.
func (h *SpaceTable) UnfilledRows(ctx context.Context, tx pgx.Tx) ([]string, error) {
	newlyAttached := h.newlyAttached()
	if h.Filled && len(newlyAttached) == 0 {
		return nil, nil
	}
	if !h.Filled || len(newlyAttached) == len(h.Attached) && h.Partitioned {
		return []string{h.Name + " where true"}, nil
	}
	rows, _ := tx.Query(ctx, attachedRowsSQL, h.OID, newlyAttached)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
