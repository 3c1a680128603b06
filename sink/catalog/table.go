package catalog

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/internal/row"
	"oncesink/sink/internal/slice"
)

// Table is a route's table as the catalog described it at one moment. Nothing changes it afterwards.
type Table struct {
	Relation
	Route config.Route
	// Columns are all of the table's, in its order.
	Columns []Column
	Key     Key
	// KeyPending is set where the route has no key of its own, and the table's is not yet in oncesink.table_keys.
	KeyPending bool
	// KeySpace is nil where a unique index guards the key.
	KeySpace *KeySpace
	// KeepLast is nil under keep: first.
	KeepLast *KeepLast

	database string
	// watched are the relations and types that the description depends on.
	watched     []uint32
	fingerprint string
}

// Describe reads a route's table, given all the routes of its configuration. It returns an *UnsuitableError where the table
// cannot keep one durable row per key. The transaction must keep one snapshot, so that the fingerprint is that of the description.
func Describe(ctx context.Context, tx pgx.Tx, route config.Route, routes []config.Route) (_ *Table, err error) {
	t := &Table{Route: route, database: tx.Conn().Config().Database}
	if t.Relation, err = ReadRelation(ctx, tx, route.Table); err != nil {
		return nil, err
	}
	if err := t.Check(); err != nil {
		return nil, err
	}
	if err := t.checkOtherRoutes(ctx, tx, routes); err != nil {
		return nil, err
	}
	if err := checkOwnTablesLogged(ctx, tx); err != nil {
		return nil, err
	}
	if t.Columns, t.watched, err = ReadColumns(ctx, tx, t.OID); err != nil {
		return nil, err
	}
	t.watched = append(t.watched, t.OID)
	for i := range t.Columns {
		_, t.Columns[i].Named = route.Columns[t.Columns[i].Name]
	}
	if err := t.loadKey(ctx, tx, routes); err != nil {
		return nil, err
	}
	if err := tx.QueryRow(ctx, fingerprintSQL, t.Name, t.watched).Scan(&t.fingerprint); err != nil {
		return nil, err
	}
	for i := range t.Columns {
		c := &t.Columns[i]
		c.Key = slices.Contains(t.Key.Columns, c.Name)
		if c.identity && (c.Key || c.Named) {
			c.Generated = false
		}
	}
	if err := t.readKeepLast(ctx, tx); err != nil {
		return nil, err
	}
	return t, t.checkNamedColumns()
}

func (t *Table) loadKey(ctx context.Context, tx pgx.Tx, routes []config.Route) (err error) {
	if t.Route.UniqueBy != config.UniqueByLedger {
		if t.Router != "" {
			return Unsuitable("its trigger %s can move rows to the tables that inherit from it, %s", t.Router, UseLedger)
		}
		t.Key, err = t.readKey(ctx, tx, t.Columns)
		return err
	}
	if t.KeySpace, err = ReadKeySpace(ctx, tx, t.Route, routes, false); err != nil {
		return err
	}
	t.Key = t.KeySpace.Tables[0].Key
	return nil
}

func (t *Table) checkNamedColumns() error {
	missing := slices.DeleteFunc(slices.Sorted(maps.Keys(t.Route.Columns)), func(name string) bool {
		return slices.ContainsFunc(t.Columns, func(c Column) bool { return c.Name == name })
	})
	if len(missing) == 0 {
		return nil
	}
	return Unsuitable("it has no column %s, which the route's columns name; add the column, or rename or remove the entry",
		strings.Join(missing, ", "))
}

// RowColumns returns what a plan needs to know of the columns.
func (t *Table) RowColumns() []row.Column { return RowColumns(t.Columns) }

// RowColumns leaves out what only SQL needs.
func RowColumns(columns []Column) []row.Column {
	return slice.Map(columns, func(c Column) row.Column { return c.Column })
}

// Unplannable turns the failure to make a plan for the table into an *UnsuitableError.
func (t *Table) Unplannable(cause error) error {
	return fmt.Errorf("table %s: %w", t.Route.Table, Unsuitable("%v", cause))
}

// Same reports whether two descriptions are of the same table, unchanged. It also
// sees what the fingerprint does not, such as a new name for a default's sequence.
func (t *Table) Same(other *Table) bool {
	return t.fingerprint == other.fingerprint && reflect.DeepEqual(t.Relation, other.Relation) &&
		reflect.DeepEqual(t.Columns, other.Columns) && reflect.DeepEqual(t.Key, other.Key)
}

// KeySpaceID names the set of keys that the table holds. Tables that share a
// Redis stay apart, and a table that is created again starts with no marks.
func (t *Table) KeySpaceID() string {
	if t.Route.KeySpace != "" {
		return fmt.Sprint(t.database, t.KeySpace.Ledger)
	}
	return fmt.Sprint(t.database, t.Name, t.OID, t.Key.Columns)
}

// QueueCheck queues a query that fails with changed if the table is no longer as described.
func (t *Table) QueueCheck(batch *pgx.Batch, changed error) {
	batch.Queue(fingerprintSQL, t.Name, t.watched).QueryRow(sameFingerprint(t.fingerprint, changed))
}

// fingerprintSQL changes with the table's own definition. A catalog
// row's xmin changes with every update to it. The last part finds the BEFORE
// triggers of single partitions, without the locks of pg_partition_tree.
const fingerprintSQL = `
select concat(c.oid, c.relpersistence, c.relhasrules, ` + unloggedOwnSQL + `,
	case when row_security_active(c.oid) then array(select xmin from pg_policy where polrelid = c.oid order by oid) end,
	array(select xmin from pg_attribute where attrelid = any($2::oid[]) and attnum > 0 order by attrelid, attnum),
	array(select xmin from pg_type where oid = any($2::oid[]) order by oid),
	array(select oid from pg_attrdef where adrelid = c.oid order by oid),
	array(select xmin from pg_index where indrelid = c.oid order by indexrelid),
	array(select xmin from pg_trigger where tgrelid = c.oid order by oid),
	case c.relkind when 'p' then array(select xmin from pg_trigger
		where tgtype & 7 = 7 and tgparentid = 0 and pg_partition_root(tgrelid) = pg_partition_root(c.oid) order by oid) end)
from pg_class c where c.oid = $1::regclass`

// sameFingerprint reads a fingerprint, and fails with changed if it is not the known one.
func sameFingerprint(known string, changed error) func(pgx.Row) error {
	return func(r pgx.Row) error {
		var fingerprint string
		if err := r.Scan(&fingerprint); err != nil {
			return err
		}
		if fingerprint != known {
			return changed
		}
		return nil
	}
}
