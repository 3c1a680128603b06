package sink

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"oncesink/sink/catalog"
)

// strayWriteSQL finds a table below $1 that the transaction wrote to and that is unlogged or
// foreign, or with $2 any. It starts from the locks, so partitions that took no row cost nothing.
// An UPDATE in a trigger locks the children too, which is why $2 asks for inserted rows.
const strayWriteSQL = `
with recursive line (relid, is_foreign, unlogged, ancestor) as (
	select relation, is_foreign, unlogged, relation from pg_locks, lateral (
		select relkind = 'f', relpersistence <> 'p' from pg_class where oid = relation and relkind in ('r', 'f') offset 0
	) as class (is_foreign, unlogged)
	where (select relhassubclass from pg_class where oid = $1::oid)
		and pid = pg_backend_pid() and mode = 'RowExclusiveLock' and relation <> $1::oid
		and (is_foreign or unlogged
			or $2::bool and (pg_stat_get_xact_tuples_inserted(relation) > 0 or not current_setting('track_counts')::bool))
	union
	select relid, is_foreign, unlogged, inhparent
	from line, lateral (select inhparent from pg_inherits where inhrelid = ancestor offset 0) as up)
select relid::regclass::text, is_foreign, unlogged from line where ancestor = $1::oid limit 1`

// checkDestinations fails if the transaction put rows where they would not last, or not stay unique.
// It follows the write, since attaching a partition waits for no writer and a trigger may create a child.
func checkDestinations(ctx context.Context, conn *pgx.Conn, t *catalog.Table) error {
	rel := t.Relation
	if !rel.Partitioned && !rel.BeforeTrigger && !rel.OtherTrigger {
		return nil
	}
	unguarded := t.KeySpace == nil && !rel.Partitioned && !rel.Hypertable
	var child string
	var foreign, unlogged bool
	rows, _ := conn.Query(ctx, strayWriteSQL, rel.OID, unguarded)
	_, err := pgx.ForEachRow(rows, []any{&child, &foreign, &unlogged}, func() error {
		switch {
		case foreign:
			return catalog.Unsuitable("rows belong in the foreign table %s, which does not commit together with the checkpoint; "+
				"put an ordinary table in its place", child)
		case unlogged:
			return catalog.UnloggedError(child)
		}
		return catalog.Unsuitable("a trigger moves rows to %s, %s", child, catalog.UseLedger)
	})
	if err != nil {
		return &blamelessError{fmt.Errorf("table %s: %w", t.Name, err)}
	}
	return nil
}
