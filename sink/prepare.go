package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/sink/catalog"
)

// NeedsFill reports whether the route has a ledger that has yet to be given the keys of existing rows.
func (w *Writer) NeedsFill() bool {
	return w.inserter.ledger != nil && !w.inserter.ledger.space().Ready()
}

// Prepare does what precedes a table's first write: it remembers a key that the route does not set, and creates and
// fills the route's ledger. Any number of members may call it at once. Write does the same when it has to.
func (w *Writer) Prepare(ctx context.Context) error {
	// The next write reports a changed table to a caller that can describe it again.
	if err := w.rememberKey(ctx); err != nil && !errors.Is(err, ErrTableChanged) {
		return err
	}
	return w.prepareLedger(ctx)
}

func (w *Writer) prepareLedger(ctx context.Context) error {
	if w.inserter.ledger == nil {
		return nil
	}
	return w.inserter.ledger.prepare(ctx, w.db)
}

const rememberKeySQL = `insert into oncesink.table_keys as known (table_name, table_oid, key_columns, index_parts)
	values ($1, $2::oid, $3::text[], $4::text[]) on conflict (table_name) do update
	set (table_oid, key_columns, index_parts, remembered_at) = (excluded.table_oid, excluded.key_columns, excluded.index_parts, now())
	where known.table_oid <> excluded.table_oid`

// rememberKey stores the key before any row is written by it. It fails
// with ErrTableChanged if the table has changed, or another member chose another key first.
func (w *Writer) rememberKey(ctx context.Context) error {
	if !w.keyPending.Load() {
		return nil
	}
	t := w.table
	var opening pgx.Batch
	queueGuard(&opening, t, readLock)
	opening.Queue(rememberKeySQL, t.Name, t.OID, t.Key.Columns, t.Key.ExpressionParts())
	err := w.db.transact(ctx, &opening, func(ctx context.Context, conn *pgx.Conn) error {
		remembered, err := t.KeyIsRemembered(ctx, conn)
		if err == nil && !remembered {
			return ErrTableChanged
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("table %s: remember its key: %w", t.Name, err)
	}
	w.keyPending.Store(false)
	return nil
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
func (w *Writer) outdateIdleLedgers(ctx context.Context) error {
	if w.ledgersOutdated.Load() {
		return nil
	}
	err := w.db.transact(ctx, new(pgx.Batch), func(ctx context.Context, conn *pgx.Conn) error {
		var permitted bool
		if err := conn.QueryRow(ctx, mayRegisterSQL).Scan(&permitted); err != nil || !permitted {
			return err
		}
		var outdating pgx.Batch
		var space string
		var columns []string
		rows, _ := conn.Query(ctx, `select key_space, key_columns from oncesink.ledger_tables where table_oid = $1::oid and ledger <> 0`,
			w.table.OID)
		_, err := pgx.ForEachRow(rows, []any{&space, &columns}, func() error {
			keeps := func(route config.Route) bool { return catalog.KeepsLedgerOn(route, columns) }
			if !keeps(w.table.Route) && !slices.ContainsFunc(w.db.routes, keeps) {
				outdating.Queue(outdateSQL, w.table.OID, space)
			}
			return nil
		})
		if err != nil {
			return err
		}
		return conn.SendBatch(ctx, &outdating).Close()
	})
	if err != nil {
		return fmt.Errorf("table %s: mark the ledgers that it no longer keeps: %w", w.table.Name, err)
	}
	w.ledgersOutdated.Store(true)
	return nil
}
