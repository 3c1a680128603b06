package sink

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// Marks is what Redis believes about a batch's keys. It steers the write and
// never decides the result.
type Marks struct {
	// Seen runs parallel to the batch's distinct keys.
	Seen []bool
	// Wait returns once the older batches that own seen keys have ended.
	Wait func(context.Context)
	// Release lets younger batches stop waiting for this one.
	Release func()
}

// Result says what a committed batch did.
type Result struct {
	Inserted, Duplicates int
	// Dropped counts the records whose rows a trigger dropped, while their keys were not stored.
	Dropped int
	// Rejected are the batch's dead letters, whoever rejected them.
	Rejected []Rejection
	// Fast is set when the rows went by COPY, and LostBet when that was tried and rolled back.
	Fast, LostBet bool
	// Parcels are in the outbox, for the caller to publish.
	Parcels []Parcel
}

// written is what a way of writing reports: the rows that it added, and those that Postgres refused.
type written struct {
	inserted int
	// fresh are the entries that became rows. Only a route with outcomes keeps them.
	fresh []Entry
	// dropped are those that a trigger kept from becoming rows.
	dropped  []Entry
	rejected []Rejection
}

func (w *written) add(more written) {
	w.inserted += more.inserted
	w.fresh = append(w.fresh, more.fresh...)
	w.dropped = append(w.dropped, more.dropped...)
}

// answers reports whether the route has outcomes.
func (t *Table) answers() bool { return t.route.Outcomes != nil }

// wrote reports that the entries at the positions became rows.
func (t *Table) wrote(entries []Entry, positions []int) written {
	w := written{inserted: len(positions)}
	if t.answers() {
		w.fresh = pick(entries, positions)
	}
	return w
}

type writeFunc func(context.Context, *pgx.Conn) (written, error)

// Write stores the batch's rows, dead letters and messages, and advances its
// checkpoints, in one transaction. With nil marks it uses the plain write.
func (t *Table) Write(ctx context.Context, b *Batch, marks *Marks) (result Result, err error) {
	if err := t.rememberKey(ctx); err != nil {
		return Result{}, err
	}
	if err := t.outdateIdleLedgers(ctx); err != nil {
		return Result{}, err
	}
	plainOrder := inKeyOrder
	if t.needsRuns(b.Entries) {
		plainOrder = inOffsetOrder
	}
	suspect := t.rejecting.Load()
	lostBet := false
	if marks != nil && t.Copies() && t.bets.trusted() && !suspect && plainOrder == inKeyOrder {
		result, err = t.commit(ctx, b, marks, t.fast(b, marks), inKeyOrder)
		lostBet = errors.Is(err, errLostBet) || hasCode(err, codeUniqueViolation)
		switch {
		case err == nil:
			t.bets.won()
			result.Fast = true
			return result, nil
		case lostBet:
			t.bets.lost()
		case t.mayBlameRow(err):
			suspect = true
		default:
			return result, err
		}
	}

	if !suspect {
		if marks != nil && t.Copies() {
			// A key that an older batch is about to store would make the marks look wrong.
			marks.Wait(ctx)
		}
		result, err = t.commit(ctx, b, marks, t.plain(b), plainOrder)
		if err == nil && !lostBet {
			t.bets.observe(result.Inserted, marks)
		}
	}
	if suspect || t.mayBlameRow(err) {
		result, err = t.commit(ctx, b, marks, t.isolate(b), inOffsetOrder)
		t.rejecting.Store(len(result.Rejected) > len(b.Rejected))
	}
	result.LostBet = lostBet
	return result, err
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

// aloneFor is how long a table's writes take turns after a collision.
const aloneFor = 5 * time.Second

// lockOrder is the order in which a write takes its keys' locks.
type lockOrder int

const (
	inKeyOrder lockOrder = iota
	// inOffsetOrder is any order but one sorted run.
	inOffsetOrder
)

var errGaveWay = errors.New("another write holds a key")

// givingWay ends a write that has to wait for a lock. Postgres takes a second to
// find each deadlock, and every write of the table soon queues behind the two in it.
func givingWay(write writeFunc) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (w written, err error) {
		if _, err = conn.Exec(ctx, "set local lock_timeout = '50ms'"); err != nil {
			return w, err
		}
		if w, err = write(ctx, conn); err == nil {
			_, err = conn.Exec(ctx, settingsSQL)
		} else if hasCode(err, codeLockTimeout) {
			err = errGaveWay
		}
		return w, err
	}
}

// commit runs write in a transaction with the batch's dead letters and checkpoints.
//
// Writes in key order cannot deadlock, but those in offset order can. Every
// write therefore shares a lock on the table. One in offset order gives way as
// soon as it meets another, and after that, or a deadlock, writes take the lock alone.
func (t *Table) commit(ctx context.Context, b *Batch, marks *Marks, write writeFunc, order lockOrder) (Result, error) {
	for prepare := t.NeedsFill(); ; {
		if prepare {
			if err := t.prepareLedger(ctx); err != nil {
				return Result{}, &blamelessError{err}
			}
		}
		var opening pgx.Batch
		lock, attempt := sharedLockSQL, write
		alone := time.Now().Unix() < t.aloneUntil.Load()
		if alone {
			lock = exclusiveLockSQL
			if marks != nil {
				marks.Release() // a younger batch may hold the shared lock while it waits for us
			}
		} else if order == inOffsetOrder {
			attempt = givingWay(write)
		}
		t.queueGuard(&opening)
		t.queueAdvance(&opening, b)
		if alone || order == inOffsetOrder {
			// A write that left the line after the usual timeout would join it at the back, time and again.
			opening.Queue("set local lock_timeout = '30s'")
			t.queueLock(&opening, lock)
			opening.Queue(settingsSQL)
		} else {
			t.queueLock(&opening, lock)
		}

		var result Result
		err := t.db.transact(ctx, &opening, func(ctx context.Context, conn *pgx.Conn) error {
			w, err := attempt(ctx, conn)
			if err != nil {
				return err
			}
			if err := t.checkDestinations(ctx, conn); err != nil {
				return err
			}
			result = Result{
				Inserted:   w.inserted,
				Duplicates: len(b.Entries) - w.inserted - len(w.dropped) - len(w.rejected),
				Dropped:    len(w.dropped),
				Rejected:   slices.Concat(b.Rejected, w.rejected),
			}
			if result.Parcels, err = t.fillOutbox(ctx, conn, b, w, result.Rejected); err != nil {
				return err
			}
			return t.storeDeadLetters(ctx, conn, b, result.Rejected)
		})
		if err == nil {
			return result, nil
		}
		if prepare = errors.Is(err, errSpaceChanged); prepare {
			continue
		}
		if alone || !hasCode(err, codeDeadlock) && !errors.Is(err, errGaveWay) {
			return Result{}, err
		}
		t.aloneUntil.Store(time.Now().Add(aloneFor).Unix())
	}
}
