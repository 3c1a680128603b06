package sink

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/internal/row"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
)

// Marks is what Redis believes about a batch's keys. It steers the write and never decides the result.
type Marks struct {
	// Seen runs parallel to the batch's distinct keys.
	Seen []bool
	Lock KeyLock
}

// KeyLock is a batch's lock on the keys that it was the first to mark.
type KeyLock interface {
	// Wait returns once the older batches that own seen keys have ended.
	Wait(context.Context)
	// Release lets younger batches stop waiting for this one.
	Release()
}

// Writer stores batches in one table: it chooses the way of writing, and runs the transaction. It is safe for concurrent use.
type Writer struct {
	db       *DB
	table    *catalog.Table
	inserter *inserter

	// keyPending is set until the key of a route that has none is in oncesink.table_keys.
	keyPending atomic.Bool
	// ledgersOutdated is set once outdateIdleLedgers has run.
	ledgersOutdated atomic.Bool

	trust markTrust
	// rejecting is set while Postgres keeps rejecting rows, and rejectingMany while it rejects them densely.
	rejecting, rejectingMany atomic.Bool
	// exclusiveUntil is the Unix time until which writes run one at a time.
	exclusiveUntil atomic.Int64
}

// NewWriter returns a writer of rows of the layout, which was planned from the table's columns.
// Its writes fail with ErrTableChanged once the description is out of date.
func (db *DB) NewWriter(table *catalog.Table, layout row.Layout) *Writer {
	stored := newLocator(table, layout)
	w := &Writer{db: db, table: table, inserter: &inserter{Binding: stored.Binding, stored: stored}}
	if table.KeySpace != nil {
		w.inserter.ledger = &ledger{table: stored, copies: w.copies()}
	}
	w.keyPending.Store(table.KeyPending)
	return w
}

// Serves reports whether the writer is still right for a newer description of its table.
func (w *Writer) Serves(table *catalog.Table) bool {
	keyForgotten := table.KeyPending && !w.keyPending.Load()
	return w.table.Same(table) && !keyForgotten
}

// WhyNoCopy says what rules the fast write out for a table, if anything does.
func (db *DB) WhyNoCopy(table *catalog.Table) string {
	switch {
	case db.cfg.Write == config.WriteOnConflict:
		return "postgres.write is on_conflict"
	case table.RowSecurity:
		return "COPY refuses a table with row-level security"
	case table.BeforeTrigger:
		return "a BEFORE INSERT trigger may change or drop a row, after which its key says nothing about what is stored"
	}
	return ""
}

func (w *Writer) copies() bool { return w.db.WhyNoCopy(w.table) == "" }

// WantsMarks reports whether the next batch is worth marking. It is not where
// the table takes no COPY, or while stored rows are being read again behind a
// cold Redis: those marks would be wrong, and the first new row ends the pause.
func (w *Writer) WantsMarks() bool { return w.copies() && !w.trust.paused() }

// writeFunc is a way of writing a batch's rows, inside its transaction.
type writeFunc func(context.Context, *pgx.Conn) (written, error)

// Write stores the batch's rows, dead letters and messages, and advances its checkpoints, in one transaction.
// It tries the fast write if there are marks, then the plain write, and last the one that isolates bad rows.
func (w *Writer) Write(ctx context.Context, b *Batch, marks *Marks) (result Result, err error) {
	if err := w.rememberKey(ctx); err != nil {
		return Result{}, err
	}
	if err := w.outdateIdleLedgers(ctx); err != nil {
		return Result{}, err
	}
	if w.table.KeepLast != nil {
		return w.writeLast(ctx, b, marks)
	}
	ins, order := w.inserter, sorted
	if ins.needsRuns(b.Changes) {
		order = unsorted
	}
	badRows := w.rejecting.Load()
	marksWrong := false
	if marks != nil && w.copies() && w.trust.trusted() && !badRows && order == sorted {
		result, marksWrong, err = w.commitFast(ctx, b, marks, ins.fast(b, marks))
		if badRows = !marksWrong && err != nil && ins.MayBlameRow(err); !marksWrong && !badRows {
			return result, err
		}
	}

	if !badRows {
		if marks != nil && w.copies() {
			// A key that an older batch is about to store would make the marks look wrong.
			marks.Lock.Wait(ctx)
		}
		result, err = w.commit(ctx, b, marks, ins.plain(b), order)
		if err == nil && !marksWrong {
			w.trust.observe(result.Inserted, marks)
		}
	}
	if badRows || ins.MayBlameRow(err) {
		result, err = w.commit(ctx, b, marks, isolate(ins, b, w.rejectingMany.Load()), unsorted)
		rejected := len(result.Rejected) - len(b.Rejected)
		w.rejecting.Store(rejected > 0)
		w.rejectingMany.Store(isDense(rejected, len(b.Changes)))
	}
	result.MarksWrong = marksWrong
	return result, err
}

// commitFast commits a write that takes the marks' word, and tells the trust in them how that went.
func (w *Writer) commitFast(ctx context.Context, b *Batch, marks *Marks, write writeFunc) (result Result, marksWrong bool, err error) {
	result, err = w.commit(ctx, b, marks, write, sorted)
	marksWrong = errors.Is(err, errMarksWrong) || raced(err)
	switch {
	case err == nil:
		w.trust.confirmed()
		result.Fast = true
	case marksWrong:
		w.trust.refuted()
	}
	return result, marksWrong, err
}

// CountNew returns the number of keys that were not seen.
func CountNew(seen []bool) (n int) {
	for _, s := range seen {
		if !s {
			n++
		}
	}
	return n
}

// exclusiveFor is how long a table's writes run one at a time after two have collided.
const exclusiveFor = 5 * time.Second

var errYielded = errors.New("another write holds a key")

// yielding ends a write that has to wait for a lock. Postgres takes a second to
// find each deadlock, and every write of the table soon queues behind the two in it.
func yielding(write writeFunc) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (w written, err error) {
		if _, err = conn.Exec(ctx, "set local lock_timeout = '50ms'"); err != nil {
			return w, err
		}
		if w, err = write(ctx, conn); err == nil {
			_, err = conn.Exec(ctx, settingsSQL)
		} else if pg.HasCode(err, pg.CodeLockTimeout) {
			err = errYielded
		}
		return w, err
	}
}

// locking is how a write takes the locks of its keys.
type locking uint8

const (
	sorted locking = iota
	unsorted
	// byItself is that of a write which must be the table's only one.
	byItself
)

// commit runs write in a transaction with the batch's dead letters and checkpoints.
//
// Writes that lock their keys in one sorted run cannot deadlock, but unsorted ones can. Every write therefore shares
// a lock on the table. An unsorted one yields as soon as it meets another; after that, or a deadlock, writes take the lock alone.
func (w *Writer) commit(ctx context.Context, b *Batch, marks *Marks, write writeFunc, order locking) (Result, error) {
	for prepare := w.NeedsFill(); ; {
		if prepare {
			if err := w.prepareLedger(ctx); err != nil {
				return Result{}, &blamelessError{err}
			}
		}
		lock, attempt := sharedLockSQL, write
		exclusive := order == byItself || time.Now().Unix() < w.exclusiveUntil.Load()
		if exclusive {
			lock = exclusiveLockSQL
			if marks != nil {
				marks.Lock.Release() // a younger batch may hold the shared lock while it waits for us
			}
		} else if order == unsorted {
			attempt = yielding(write)
		}
		var opening pgx.Batch
		queueGuard(&opening, w.table, writeLock)
		queueAdvance(&opening, w.table, b)
		if exclusive || order == unsorted {
			// After the usual timeout the write would lose its place in the lock's queue, time and again.
			opening.Queue("set local lock_timeout = '30s'")
			w.queueLock(&opening, lock)
			opening.Queue(settingsSQL)
		} else {
			w.queueLock(&opening, lock)
		}

		var result Result
		err := w.db.transact(ctx, &opening, func(ctx context.Context, conn *pgx.Conn) (err error) {
			result, err = w.store(ctx, conn, b, attempt)
			return err
		})
		if err == nil {
			return result, nil
		}
		prepare = errors.Is(err, errSpaceChanged)
		if prepare {
			continue
		}
		if exclusive || !pg.HasCode(err, pg.CodeDeadlock) && !errors.Is(err, errYielded) {
			return Result{}, err
		}
		w.exclusiveUntil.Store(time.Now().Add(exclusiveFor).Unix())
	}
}

// store is the body of a batch's transaction: its rows, its messages and its dead letters.
func (w *Writer) store(ctx context.Context, conn *pgx.Conn, b *Batch, write writeFunc) (Result, error) {
	rows, err := write(ctx, conn)
	if err != nil {
		return Result{}, err
	}
	if err := checkDestinations(ctx, conn, w.table); err != nil {
		return Result{}, err
	}
	result := rows.result(b)
	if result.Outbox, err = fillOutbox(ctx, conn, w.inserter.stored, b, result); err != nil {
		return Result{}, err
	}
	return result, storeDeadLetters(ctx, conn, w.table, b, result.Rejected)
}

// queueLock takes the lock that all writers of the same keys have in common.
func (w *Writer) queueLock(batch *pgx.Batch, lockSQL string) {
	if l := w.inserter.ledger; l != nil {
		queueSpaceGuard(batch, l.space(), lockSQL)
	} else {
		batch.Queue(lockSQL, "oncesink table "+w.table.Name)
	}
}
