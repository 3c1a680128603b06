package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/zeebo/xxh3"

	"oncesink/config"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// SpaceTable is one of the tables in which the rows of a key space are.
type SpaceTable struct {
	Relation
	Columns []Column
	Key     Key
	// LedgerOrder are the key's columns in the order of the ledger's, and keyTypes their types there.
	LedgerOrder, keyTypes []string
	PartitionColumns      []PartitionColumn
	Partitions            int
	// Bounds are where the partitions begin, in binary and sorted by their bytes; see readBounds.
	Bounds [][]byte
	// unindexed names the tables that need an index before one finds a key in each partition or child.
	unindexed []string
	// Filled is set when the ledger has been given the table's keys.
	Filled bool
	// Attached are the sorted ids of the tables below it, and registered those that it had when it was last filled.
	Attached, registered []string
}

// Indexed reports whether an index finds a key in each of its partitions and children.
func (h *SpaceTable) Indexed() bool { return len(h.unindexed) == 0 }

// PartitionColumn is a partition column, whose value the ledger remembers.
type PartitionColumn struct {
	Column string
	// Type keeps the column's modifier, so the ledger rounds as the table does.
	Type string
	// Ordered columns let Postgres rule partitions out by a range of values.
	Ordered bool
}

// LedgerColumn is the ledger's column. Tables with the same partition column share it.
func (p PartitionColumn) LedgerColumn() string {
	return fmt.Sprintf("place_%08x", uint32(xxh3.HashString(p.Column+" "+p.Type)))
}

// LedgerKey names the ledger's column for the i-th part of the key.
func LedgerKey(i int) string { return fmt.Sprint("key_", i+1) }

const collateSQL = `coalesce((select format(' collate %s.%I', collnamespace::regnamespace, collname)
	from pg_collation where oid = attcollation), '')`

// keyPartSQL compares a column as a unique index on it would. The types with
// no operator class of their own, such as varchar and enums, use a built-in one.
const keyPartSQL = `
select ` + collateSQL + `, coalesce((select collisdeterministic from pg_collation where oid = attcollation), true),
	coalesce((select format('operator(%s.%s)', oprnamespace::regnamespace, oprname)
		from pg_opclass join pg_am on pg_am.oid = opcmethod
		join pg_amop on amopfamily = opcfamily and amoplefttype = opcintype and amoprighttype = opcintype and amopstrategy = 3
		join pg_operator on pg_operator.oid = amopopr
		where amname = 'btree' and opcdefault and opcintype = $3::oid), 'operator(pg_catalog.=)')
from pg_attribute where attrelid = $1::oid and attname = $2`

const partitionColumnsSQL = `
select attname::text, format_type(case typtype when 'd' then typbasetype else atttypid end, greatest(atttypmod, typtypmod))
	|| ` + collateSQL + `, ordered
from (
	select attname, bool_or(partstrat <> 'h')
	from pg_partition_tree($1::oid) join pg_partitioned_table on partrelid = relid
	join pg_attribute on attrelid = relid and attnum = any(partattrs) group by attname
) as partitioning (name, ordered)
join pg_attribute on attrelid = $1::oid and attname = name join pg_type on pg_type.oid = atttypid
where attidentity <> 'a' and name <> all($2::text[]) order by attnum`

// An index serves when it has all of the key's columns, and starts with one.
const unindexedSQL = TreeSQL + `, served as (
	select indrelid from pg_index join pg_attribute first on attrelid = indrelid and attnum = indkey[0]
	where indisvalid and indpred is null and attname = any($2::text[]) and indcollation[0] = attcollation
		and (select amname from pg_class join pg_am on pg_am.oid = relam where pg_class.oid = indexrelid) in ('btree', 'hash')
		and $2::text[] <@ array(select attname::text from pg_attribute
			where attrelid = indrelid and attnum = any(indkey[0:indnkeyatts - 1]))
		and indrelid in (table tree))
select (select count(*) from pg_partition_tree($1::oid) where isleaf),
	array(select format('%s.%I', relnamespace::regnamespace, relname) from tree join pg_class on oid = relid
		where relid not in (table served) and (relkind = 'r' or (select count(*) from tree) = 1) order by relid)`

// readSpaceTable describes a table of a ledger route. In a named key space, key
// columns pair with those of the other tables in the order in which they are configured.
func readSpaceTable(ctx context.Context, tx pgx.Tx, rel Relation, configured []string, named bool) (h SpaceTable, err error) {
	h.Relation = rel
	if rel.RowSecurity {
		return h, Unsuitable("row-level security may hide a stored row, which the ledger would then store again; " +
			"give the role BYPASSRLS, or use a unique index")
	}
	if len(configured) == 0 {
		return h, Unsuitable("unique_by: ledger needs the route's key: the columns that identify a record")
	}
	if h.Columns, _, err = ReadColumns(ctx, tx, rel.OID); err != nil {
		return h, err
	}
	if h.Key.Columns, err = keyColumns(h.Columns, configured); err != nil {
		return h, err
	}
	h.LedgerOrder = h.Key.Columns
	if named {
		h.LedgerOrder = slice.Map(configured, func(name string) string {
			names, _ := keyColumns(h.Columns, []string{name})
			return names[0]
		})
	}
	for _, name := range h.LedgerOrder {
		if err := h.readKeyPart(ctx, tx, ColumnNamed(h.Columns, name)); err != nil {
			return h, err
		}
	}
	h.Key.fitTo(h.Columns)
	rows, _ := tx.Query(ctx, partitionColumnsSQL, rel.OID, h.LedgerOrder)
	if h.PartitionColumns, err = pgx.CollectRows(rows, pgx.RowToStructByPos[PartitionColumn]); err != nil {
		return h, err
	}
	// The ledger needs a partition column's value before the row is written, which takes the right to its sequence.
	h.PartitionColumns = slices.DeleteFunc(h.PartitionColumns, func(p PartitionColumn) bool {
		return ColumnNamed(h.Columns, p.Column).SequenceDenied
	})
	if err := tx.QueryRow(ctx, unindexedSQL, rel.OID, h.LedgerOrder).Scan(&h.Partitions, &h.unindexed); err != nil {
		return h, err
	}
	if !h.Indexed() && (rel.Partitioned || rel.Hypertable) {
		h.unindexed = []string{rel.Name} // its index is made on all below it
	}
	if err := h.readAttached(ctx, tx); err != nil {
		return h, err
	}
	err = h.readBounds(ctx, tx)
	return h, err
}

func (h *SpaceTable) readKeyPart(ctx context.Context, tx pgx.Tx, c Column) error {
	if _, err := tx.Exec(ctx, fmt.Sprintf("select null::%s order by 1", c.Base)); pg.HasCode(err, pg.CodeUndefinedFunction) {
		return Unsuitable("the key column %s has the type %s, which Postgres cannot index", c.Name, c.Declared)
	} else if err != nil {
		return err
	}
	part := keyPart{Expression: pg.Quote(c.Name), IsColumn: true}
	if err := tx.QueryRow(ctx, keyPartSQL, h.OID, c.Name, c.Type.OID).Scan(&part.Collate, &part.Bytewise, &part.Equals); err != nil {
		return err
	}
	h.Key.Parts, h.keyTypes = append(h.Key.Parts, part), append(h.keyTypes, ledgerType(c, part))
	return nil
}

// ledgerType is the type of a key column in the ledger. The database's
// collation calls the same strings equal as "C" does, and takes longer to sort them.
func ledgerType(c Column, part keyPart) string {
	switch {
	case c.Type.OID != pgtype.TextOID && c.Type.OID != pgtype.VarcharOID:
		return c.Base + part.Collate
	case part.Collate == ` collate pg_catalog."default"`:
		return `text collate pg_catalog."C"`
	}
	return "text" + part.Collate
}

// spaceName is the route's key_space. Without one, the routes of a table and key share a space.
func (h *SpaceTable) spaceName(route config.Route) string {
	if route.KeySpace != "" {
		return route.KeySpace
	}
	return fmt.Sprintf("%s (%s)", h.Name, strings.Join(h.LedgerOrder, ", "))
}

// StoredKey is a part of the key of "stored", with the collation of the index that finds it.
func (h *SpaceTable) StoredKey(i int) string {
	return "stored." + pg.Quote(h.LedgerOrder[i]) + h.Key.Parts[i].Collate
}
