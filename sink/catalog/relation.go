package catalog

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"oncesink/sink/internal/pg"
)

// Relation is what pg_class says about a table, its partitions and the tables that inherit from it.
type Relation struct {
	OID uint32
	// Name is qualified and quoted as SQL needs it.
	Name                 string
	IsTable, Partitioned bool
	// Unlogged and Foreign name the tables of those kinds that an insert may reach.
	Unlogged, Foreign []string
	RowSecurity       bool
	// Admitted is set where row-level policies let the role insert and read some rows.
	Admitted bool
	// BeforeTrigger is set where a trigger may change or drop a row, and OtherTrigger where any other fires on an insert.
	BeforeTrigger, OtherTrigger bool
	// Router names a BEFORE trigger that appears to move rows to the tables that inherit from this one.
	Router       string
	Rules        bool
	PartitionKey []string
	// Hypertable is set for TimescaleDB's, whose chunks inherit from it and are still guarded by its unique indexes.
	Hypertable bool `db:"-"`
}

// TreeSQL opens a query with "tree": the table $1 and all below it, by partitioning or by inheritance.
const TreeSQL = `with recursive tree (relid) as (select $1::oid union select inhrelid from tree join pg_inherits on inhparent = relid)`

// Only a write shows for certain what a trigger does; the writer checks that too. Its source is enough to tell the usual router.
const relationSQL = TreeSQL + `,
router as (
	select tgname::text from pg_trigger join pg_proc on pg_proc.oid = tgfoid join pg_class on pg_class.oid = tgrelid
	where tgrelid = $1::oid and tgtype & 7 = 7 and tgenabled in ('O', 'A') and prosrc ~* 'insert\s+into|\mexecute\M|return\s+null'
		and relkind = 'r' and exists(select from pg_inherits where inhparent = $1::oid)),
reached as (
	select relid, relkind, relpersistence from tree join pg_class on oid = relid
	where relid = $1::oid or relispartition or exists(table router)),
triggers as (
	select tgtype & 7 = 7 as is_before from reached join pg_trigger on tgrelid = relid
	where tgtype & 4 = 4 and tgenabled <> 'D' and not tgisinternal)
select c.oid, format('%I.%I', n.nspname, c.relname), c.relkind in ('r', 'p'), c.relkind = 'p',
	array(select relid::regclass::text from reached where relpersistence <> 'p' and relkind = 'r' order by relid),
	array(select relid::regclass::text from reached where relkind = 'f' order by relid),
	row_security_active(c.oid),
	coalesce((select bool_or(polcmd in ('a', '*')) and bool_or(polcmd in ('r', '*')) from pg_policy, unnest(polroles) as role
		where polrelid = c.oid and polpermissive and case role when 0 then true else pg_has_role(role, 'usage') end), false),
	exists(select from triggers where is_before), exists(select from triggers where not is_before),
	coalesce((select min(tgname) from router), ''),
	exists(select from pg_rewrite where ev_class = c.oid and ev_type in ('2', '3')),
	array(select attname::text from pg_partitioned_table join pg_attribute on attrelid = partrelid and attnum = any(partattrs)
		where partrelid = c.oid order by attnum)
from pg_class c join pg_namespace n on n.oid = c.relnamespace where c.oid = $1::oid`

const (
	findRelationSQL = `select coalesce(to_regclass($1)::oid, 0), exists(select from pg_class
		where relname = 'hypertable' and relnamespace = to_regnamespace('_timescaledb_catalog'))`
	hypertableSQL = `select exists(select from _timescaledb_catalog.hypertable where format('%I.%I', schema_name, table_name) = $1)`
)

// ReadRelation takes a name in SQL syntax. It returns an *UnsuitableError if nothing has that name.
func ReadRelation(ctx context.Context, tx pgx.Tx, name string) (rel Relation, err error) {
	var timescale bool
	err = tx.QueryRow(ctx, findRelationSQL, name).Scan(&rel.OID, &timescale)
	if pg.Classify(err) == pg.Examine {
		return rel, Unsuitable("that is not a table's name in SQL syntax: %v", err)
	}
	if err != nil {
		return rel, err
	}
	rows, _ := tx.Query(ctx, relationSQL, rel.OID)
	rel, err = pgx.CollectOneRow(rows, pgx.RowToStructByPos[Relation])
	if errors.Is(err, pgx.ErrNoRows) {
		return rel, Unsuitable("it does not exist in this database; create it (oncesink init proposes one), " +
			"or put double quotes around a name that has capitals")
	}
	if err == nil && timescale {
		err = tx.QueryRow(ctx, hypertableSQL, rel.Name).Scan(&rel.Hypertable)
	}
	if rel.Hypertable {
		rel.Router = ""
	}
	return rel, err
}

// Check returns an *UnsuitableError unless the relation is a durable table that takes ON CONFLICT.
func (r Relation) Check() error {
	switch {
	case !r.IsTable:
		return Unsuitable("it is a view or another kind of relation; name the table beneath it")
	case len(r.Unlogged) > 0:
		return UnloggedError(r.Unlogged[0])
	case r.Rules:
		return Unsuitable("Postgres refuses ON CONFLICT on a table with INSERT or UPDATE rules; replace them with triggers")
	}
	return nil
}
