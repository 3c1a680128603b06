package sink

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"oncesink/config"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
)

// DB is a pool of connections to one database.
type DB struct {
	pool *pgxpool.Pool
	cfg  config.Postgres
	// routes are those of the whole configuration; see Expect.
	routes []config.Route
	// fills counts the ledger fills under way.
	fills atomic.Int32
}

// Open prepares the pool. It does not connect.
func Open(ctx context.Context, cfg config.Postgres) (*DB, error) {
	poolCfg, err := poolConfig(cfg)
	if err != nil {
		return nil, err
	}
	pool, err := pgxpool.NewWithConfig(ctx, poolCfg)
	if err != nil {
		return nil, err
	}
	return &DB{pool: pool, cfg: cfg}, nil
}

// Expect names all routes of the configuration, so that the rows of every table
// in a key space count from the first write to any of them. Call it before Describe.
func (db *DB) Expect(routes []config.Route) { db.routes = routes }

// Describe reads a route's table from the catalog. It returns a *catalog.UnsuitableError
// where the table cannot keep one durable row per key.
func (db *DB) Describe(ctx context.Context, route config.Route) (*catalog.Table, error) {
	return db.describe(ctx, route, settingsSQL)
}

// DescribeAgain is Describe after one that failed. It hardly waits for a lock, so that locked tables do not take up the connections.
func (db *DB) DescribeAgain(ctx context.Context, route config.Route) (*catalog.Table, error) {
	return db.describe(ctx, route, settingsSQL+"; set local lock_timeout = '100ms'")
}

func (db *DB) describe(ctx context.Context, route config.Route, settings string) (table *catalog.Table, err error) {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	opts := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	err = pgx.BeginTxFunc(ctx, db.pool, opts, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, settings); err != nil {
			return err
		}
		table, err = catalog.Describe(ctx, tx, route, db.routes)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("table %s: %w", route.Table, err)
	}
	return table, nil
}

// Pool returns the connections, for single statements that need none of a transaction's settings.
func (db *DB) Pool() *pgxpool.Pool { return db.pool }

// Timeout returns postgres.timeout.
func (db *DB) Timeout() time.Duration { return db.cfg.Timeout }

// Ping checks that the database answers and accepts the credentials.
func (db *DB) Ping(ctx context.Context) error { return explainConnect(db.pool.Ping(ctx)) }

// Close closes every connection.
func (db *DB) Close() { db.pool.Close() }

// Every transaction sets its own terms:
//   - above read committed, a conflict with a concurrent row is an error;
//   - an acknowledged commit must survive a crash;
//   - a locked table must not occupy the writers that other routes need;
//   - a frozen member must not keep its locks;
//   - compiling a statement costs more than running it on one batch;
//   - a value that travels as text must mean the same on every server.
const (
	beginSQL    = `begin isolation level read committed`
	settingsSQL = `select
		case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) end,
		set_config('lock_timeout', '5s', true),
		set_config('idle_in_transaction_session_timeout', '10s', true),
		set_config('jit', 'off', true),
		set_config('array_nulls', 'on', true), set_config('intervalstyle', 'postgres', true),
		set_config('datestyle', 'ISO', true), set_config('extra_float_digits', '1', true), set_config('bytea_output', 'hex', true)`
)

// transact runs first, in the same round trip as BEGIN, then body, and commits.
func (db *DB) transact(ctx context.Context, first *pgx.Batch, body func(context.Context, *pgx.Conn) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	pooled, err := db.pool.Acquire(ctx)
	if err != nil {
		return explainConnect(err)
	}
	// The pool discards a connection that is still in a transaction.
	defer pooled.Release()
	conn := pooled.Conn()
	defer func() {
		pg.WithholdMessage(err)
		switch {
		case err == nil:
		case conn.IsClosed() || pg.HasCode(err, pg.CodeReadOnly):
			// The other connections lead to the same lost or demoted server.
			db.pool.Reset()
		case conn.PgConn().TxStatus() != 'I':
			_, _ = conn.Exec(ctx, "rollback")
		}
	}()

	var opening pgx.Batch
	opening.Queue(beginSQL)
	opening.Queue(settingsSQL)
	opening.QueuedQueries = append(opening.QueuedQueries, first.QueuedQueries...)
	if err := conn.SendBatch(ctx, &opening).Close(); err != nil {
		return err
	}
	if err := body(ctx, conn); err != nil {
		return err
	}
	tag, err := conn.Exec(ctx, "commit")
	if err == nil && tag.String() != "COMMIT" {
		return pgx.ErrTxCommitRollback
	}
	return err
}

// ReadOnly runs body in a transaction that Postgres keeps from writing.
func (db *DB) ReadOnly(ctx context.Context, body func(context.Context, pgx.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, db.cfg.Timeout)
	defer cancel()
	return pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, settingsSQL); err != nil {
			return err
		}
		return body(ctx, tx)
	})
}

// noLimitsSQL lifts the limits of a batch from work that takes as long as a table
// is large. The server still gives it up when the client has gone.
const noLimitsSQL = `select set_config('lock_timeout', '0', true), set_config('statement_timeout', '0', true),
	(select set_config(name, '0', true) from pg_settings where name = 'transaction_timeout'),
	case when version() ~* 'linux|darwin|bsd' then set_config('client_connection_check_interval', '2s', true) end`

// Unbounded runs body in a transaction that only ctx bounds.
func (db *DB) Unbounded(ctx context.Context, body func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, settingsSQL+";"+noLimitsSQL); err != nil {
			return err
		}
		return body(tx)
	})
}

// Apply runs statements in one transaction, however long they take.
func (db *DB) Apply(ctx context.Context, sql string) error {
	return db.Unbounded(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql)
		return err
	})
}

const (
	exclusiveLockSQL = `select pg_advisory_xact_lock(hashtextextended($1, 0))`
	sharedLockSQL    = `select pg_advisory_xact_lock_shared(hashtextextended($1, 0))`
)

// exclusively returns an opening that makes transactions with the same name run one at a time.
func exclusively(name string) *pgx.Batch {
	var batch pgx.Batch
	batch.Queue(exclusiveLockSQL, "oncesink "+name)
	return &batch
}
