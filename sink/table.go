package sink

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/internal/mapping"
	"oncesink/internal/row"
)

// Table is a route's table as the catalog described it at one moment. Writes
// fail with ErrTableChanged once that description is out of date.
type Table struct {
	// Name is qualified and quoted as SQL needs it.
	Name string
	// Plan encodes the rows that this Table takes.
	Plan *mapping.Plan

	db       *DB
	route    config.Route
	relation relation
	// columns runs parallel to Plan.Columns.
	columns []column
	// sequenced are the columns that a sequence fills, whether or not records may.
	sequenced []column
	key       key
	// keyPending is set while the route has no key of its own, and the table's is not yet in oncesink.table_keys.
	keyPending atomic.Bool
	// ledger is nil where a unique index guards the key.
	ledger *ledger
	// watched are the relations and types that the plan depends on.
	watched     []uint32
	fingerprint string

	// ledgersOutdated is set once outdateIdleLedgers has run.
	ledgersOutdated atomic.Bool

	bets bets
	// rejecting is set while Postgres keeps rejecting rows.
	rejecting atomic.Bool
	// aloneUntil is the Unix time until which writes take turns, after a deadlock.
	aloneUntil atomic.Int64
}

// Planner makes the plan for a table's columns.
type Planner func([]row.Column) (*mapping.Plan, error)

// LoadTable reads the route's table from the catalog. It returns an
// *UnsuitableError where the table cannot keep one durable row per key.
func (db *DB) LoadTable(ctx context.Context, route config.Route, planner Planner) (*Table, error) {
	t := &Table{db: db, route: route}
	// One snapshot serves all the queries, so the fingerprint is that of the description.
	opts := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	if err := pgx.BeginTxFunc(ctx, db.pool, opts, func(tx pgx.Tx) error { return t.load(ctx, tx, planner) }); err != nil {
		return nil, fmt.Errorf("table %s: %w", route.Table, err)
	}
	return t, nil
}

func (t *Table) load(ctx context.Context, tx pgx.Tx, planner Planner) (err error) {
	if _, err := tx.Exec(ctx, settingsSQL); err != nil {
		return err
	}
	if t.relation, err = readRelation(ctx, tx, t.route.Table); err != nil {
		return err
	}
	t.Name = t.relation.Name
	if err := t.relation.check(); err != nil {
		return err
	}
	if err := checkOwnTablesLogged(ctx, tx); err != nil {
		return err
	}
	columns, watched, err := readColumns(ctx, tx, t.relation.OID)
	if err != nil {
		return err
	}
	for i := range columns {
		_, columns[i].named = t.route.Columns[columns[i].Name]
	}
	t.watched = append(watched, t.relation.OID)
	if err := t.loadKey(ctx, tx, columns); err != nil {
		return err
	}
	if err := tx.QueryRow(ctx, fingerprintSQL, t.Name, t.watched).Scan(&t.fingerprint); err != nil {
		return err
	}

	described := make([]row.Column, len(columns))
	for i := range columns {
		c := &columns[i]
		c.Key = slices.Contains(t.key.columns, c.Name)
		if c.identity && (c.Key || c.named) {
			c.Generated = false
		}
		if c.sequence != "" {
			t.sequenced = append(t.sequenced, *c)
		}
		described[i] = c.Column
	}
	if t.Plan, err = planner(described); err != nil {
		return unsuitable("%v", err)
	}
	if len(t.Plan.Missing) > 0 {
		return unsuitable("it has no column %s, which the route's columns name; add the column, or rename or remove the entry",
			strings.Join(t.Plan.Missing, ", "))
	}
	for _, planned := range t.Plan.Columns {
		t.columns = append(t.columns, columnNamed(columns, planned.Name))
	}
	return nil
}

func (t *Table) loadKey(ctx context.Context, tx pgx.Tx, columns []column) (err error) {
	if t.route.UniqueBy != config.UniqueByLedger {
		if t.relation.Router != "" {
			return unsuitable("its trigger %s can move rows to the tables that inherit from it, %s", t.relation.Router, useLedger)
		}
		t.key, err = t.readKey(ctx, tx, columns)
		return err
	}
	space, err := t.db.readKeySpace(ctx, tx, t.route, false)
	if err != nil {
		return err
	}
	t.key, t.ledger = space.holders[0].key, &ledger{table: t}
	t.ledger.current.Store(space)
	return nil
}

// Same reports whether two descriptions are of the same table, unchanged. It also
// sees what the fingerprint does not, such as a new name for a default's sequence.
func (t *Table) Same(other *Table) bool {
	keyForgotten := other.keyPending.Load() && !t.keyPending.Load()
	return t.fingerprint == other.fingerprint && reflect.DeepEqual(t.relation, other.relation) && !keyForgotten &&
		reflect.DeepEqual(t.columns, other.columns) && reflect.DeepEqual(t.sequenced, other.sequenced) && reflect.DeepEqual(t.key, other.key)
}

// KeySpace names the set of keys that the table holds. Tables that share a
// Redis stay apart, and a table that is created again starts with no marks.
func (t *Table) KeySpace() string {
	if t.route.KeySpace != "" {
		return fmt.Sprint(t.db.name, t.ledger.space().ledger)
	}
	return fmt.Sprint(t.db.name, t.Name, t.relation.OID, t.key.columns)
}

// Copies reports whether batches may take the fast write.
func (t *Table) Copies() bool { return t.WhyNoCopy() == "" }

// WhyNoCopy says what rules the fast write out, if anything does.
func (t *Table) WhyNoCopy() string {
	switch {
	case t.db.cfg.Write == config.WriteOnConflict:
		return "postgres.write is on_conflict"
	case t.relation.RowSecurity:
		return "COPY refuses a table with row-level security"
	case t.relation.BeforeTrigger:
		return "a BEFORE INSERT trigger may change or drop a row, after which its key says nothing about what is stored"
	}
	return ""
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

// queueGuard holds off changes to the table until the transaction ends, and
// checks that none has happened. Without it, the bytes of an integer could be
// read as those of a column that has since become a float.
func (t *Table) queueGuard(batch *pgx.Batch) { t.queueGuardIn(batch, "row exclusive") }

func (t *Table) queueGuardIn(batch *pgx.Batch, mode string) {
	batch.Queue("lock table only " + t.Name + " in " + mode + " mode")
	batch.Queue(fingerprintSQL, t.Name, t.watched).QueryRow(sameFingerprint(t.fingerprint, ErrTableChanged))
}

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

// queueLock takes the lock that all writers of the same keys have in common.
func (t *Table) queueLock(batch *pgx.Batch, lockSQL string) {
	if t.ledger == nil {
		batch.Queue(lockSQL, "oncesink table "+t.Name)
		return
	}
	space := t.ledger.space()
	batch.Queue(lockSQL, space.lockName())
	space.queueGuard(batch)
}
