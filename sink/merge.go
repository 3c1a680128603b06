package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/config"
	"oncesink/internal/row"
	"oncesink/sink/internal/fold"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// The codes of the dead letters that keep: last makes by itself.
const (
	// CodeNoRow is that of a change which needs a stored row for a value that it lacks.
	CodeNoRow = "no_row"
	// CodeOvertaken is that of a retried patch whose row has had a newer change since.
	CodeOvertaken = "overtaken"
	// CodeUnordered is that of a truncate which nothing orders against the table's other changes.
	CodeUnordered = "unordered"
)

// errRaced means that another write has changed a key that had no row to lock. Nothing of the attempt may be kept.
var errRaced = errors.New("another write changed a key that had no row")

// raced reports whether a write may have met a key that it took to be absent.
func raced(err error) bool {
	return errors.Is(err, errRaced) || pg.HasCode(err, pg.CodeUniqueViolation)
}

// errNeedsOrder means that only mergeInOrder can tell what the changes do. That never fails with it for a single change.
var errNeedsOrder = errors.New("the changes must be applied in order")

// mayPassInOrder reports whether a merge that failed may succeed with fewer changes at a time.
func (w *Writer) mayPassInOrder(err error) bool {
	return err != nil && (errors.Is(err, errNeedsOrder) || w.inserter.MayBlameRow(err))
}

// writeLast is Write under keep: last. It tries the batch folded, beside other writers and with the marks' word for which
// keys are new; then without that word; and last alone, in offset order, halving whatever Postgres refuses.
func (w *Writer) writeLast(ctx context.Context, b *Batch, marks *Marks) (result Result, err error) {
	truncates := slices.ContainsFunc(b.Changes, func(c Change) bool { return c.Effect.Op == row.Truncate })
	alone, marksWrong := truncates || w.rejecting.Load(), false
	if marks != nil && !alone {
		marks.Lock.Wait(ctx)
	}
	if marks != nil && !alone && w.trust.trusted() && w.table.Key.Exact {
		result, marksWrong, err = w.commitFast(ctx, b, marks, w.merge(b, marks.Seen, nil))
		if alone = !marksWrong && w.mayPassInOrder(err); !marksWrong && !alone {
			return result, err
		}
	}
	if !alone {
		var absent int
		result, err = w.commit(ctx, b, marks, w.merge(b, nil, &absent), sorted)
		if err == nil && !marksWrong {
			w.trust.observe(absent, marks)
		}
		if raced(err) {
			w.exclusiveUntil.Store(time.Now().Add(exclusiveFor).Unix())
		}
		alone = errors.Is(err, errRaced) || w.mayPassInOrder(err)
	}
	if alone {
		result, err = w.commit(ctx, b, marks, w.mergeInOrder(b), byItself)
		w.rejecting.Store(len(result.Rejected) > len(b.Rejected))
	}
	result.MarksWrong = marksWrong
	return result, err
}

// merge applies a whole batch at once. Unless seen is nil, it takes the keys that are not seen to have nothing stored,
// and fails if one has. Unless absent is nil, it counts there the keys that had nothing.
func (w *Writer) merge(b *Batch, seen []bool, absent *int) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (written, error) {
		m, err := w.newMerger(ctx, conn, b)
		if err != nil {
			return written{}, err
		}
		m.seen = seen
		done, err := m.apply(ctx, slice.Indexes(len(b.Changes)))
		if absent != nil {
			*absent = m.absent
		}
		return done, err
	}
}

// mergeInOrder gives the table of applying the changes one at a time. The transaction must be the table's only writer.
func (w *Writer) mergeInOrder(b *Batch) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (written, error) {
		m, err := w.newMerger(ctx, conn, b)
		if err != nil {
			return written{}, err
		}
		m.alone = true
		if _, err := conn.Exec(ctx, deferSQL+";"+rowsql.SaveSQL); err != nil {
			return written{}, err
		}
		s := isolation{table: w.inserter, conn: conn, batch: b}
		bisection := rowsql.Bisection{Conn: conn, Blames: w.mayPassInOrder}
		bisection.Try = func(ctx context.Context, positions []int) error {
			floor := m.rules.Floor
			done, err := m.apply(ctx, positions)
			if err == nil {
				err = s.keep(ctx, done)
			}
			if err != nil {
				m.rules.Floor = floor
				return err
			}
			s.works = s.works || len(done.updated)+len(done.deleted) > 0
			return nil
		}
		bisection.Refused = func(ctx context.Context, position int, cause error) error {
			pgErr, _ := errors.AsType[*pgconn.PgError](cause)
			return s.rejectAll(ctx, []refusal{{position: position, cause: pgErr}})
		}
		for chunk := range slices.Chunk(slice.Indexes(len(b.Changes)), mergeChunk) {
			if err := bisection.Run(ctx, chunk); err != nil {
				return written{}, err
			}
		}
		return s.written, nil
	}
}

// mergeChunk is longer than isolationChunk, since a merge takes several statements.
const mergeChunk = 1024

// merger applies changes of one batch within one transaction.
type merger struct {
	*stateReader
	inserter *inserter
	copies   bool
	batch    *Batch
	// seen is Redis's word on the batch's distinct keys, if it is to be taken.
	seen []bool
	// alone is set where the transaction is the table's only writer.
	alone bool
	// absent counts the keys that had nothing stored.
	absent   int
	verdicts []fold.Verdict
}

func (w *Writer) newMerger(ctx context.Context, conn *pgx.Conn, b *Batch) (*merger, error) {
	states, registered, err := newStateReader(ctx, conn, w.inserter.stored)
	if err == nil && !registered {
		states, err = register(ctx, conn, w.inserter.stored)
	}
	return &merger{stateReader: states, inserter: w.inserter, copies: w.copies(), batch: b, verdicts: make([]fold.Verdict, len(b.Changes))}, err
}

// apply applies consecutive changes. Those on either side of a truncate are folded apart.
func (m *merger) apply(ctx context.Context, positions []int) (done written, _ error) {
	for len(positions) > 0 {
		n := slices.IndexFunc(positions, func(position int) bool { return m.batch.Changes[position].Effect.Op == row.Truncate })
		if n < 0 {
			n = len(positions)
		}
		var err error
		if n == 0 {
			n, err = 1, m.truncate(ctx, positions[0], &done)
		} else {
			err = m.applyFolded(ctx, positions[:n], &done)
		}
		if err != nil {
			return written{}, err
		}
		positions = positions[n:]
	}
	return done, nil
}

// applyFolded locks and reads the keys' rows, folds each key's changes, and writes what is left of them.
func (m *merger) applyFolded(ctx context.Context, positions []int, done *written) error {
	keys, err := m.readStates(ctx, m.batch, m.group(m.batch, positions), true, m.assumeAbsent)
	if err != nil {
		return err
	}
	plan := fold.Plan{Rules: m.rules, KeepInserts: m.inserter.BeforeTrigger, Verdicts: m.verdicts}
	// A key with no row cannot be locked, so what it had is looked at again before the commit.
	before := map[int]fold.Stamp{}
	for _, k := range keys {
		plan.Add(k.state, k.changes)
		if k.state == (fold.State{}) {
			m.absent++
		}
		for i := 0; k.state.Deleted.Exists && i < len(k.changes); i++ {
			before[k.changes[i].Index] = k.state.Deleted.Stamp
		}
	}
	// A read that has waited for a row's lock misses whatever has taken the row's place.
	if !m.alone && slices.ContainsFunc(positions, func(position int) bool { return m.verdicts[position] == fold.LacksRow }) {
		return errNeedsOrder
	}
	dropped, err := m.writeRounds(ctx, plan.Rounds)
	if err != nil {
		return err
	}
	if len(dropped) > 0 && foldedWithOthers(keys, dropped) {
		return errNeedsOrder
	}
	if err := m.settleDeletedKeys(ctx, &plan, dropped, before); err != nil {
		return err
	}
	m.report(positions, dropped, done)
	return nil
}

// writeRounds returns the sorted positions of the changes whose rows a trigger dropped.
func (m *merger) writeRounds(ctx context.Context, rounds []fold.Round) (dropped []int, _ error) {
	for _, round := range rounds {
		updates, err := m.withoutNeedlessRepairs(ctx, round.Updates)
		if err != nil {
			return nil, err
		}
		if err := m.delete(ctx, round.Deletes); err != nil {
			return nil, err
		}
		if err := m.update(ctx, updates); err != nil {
			return nil, err
		}
		more, err := m.insert(ctx, round.Inserts)
		if err != nil {
			return nil, err
		}
		dropped = append(dropped, more...)
	}
	slices.Sort(dropped)
	return dropped, nil
}

// foldedWithOthers reports whether a change at one of the sorted positions shares its key with another.
func foldedWithOthers(keys []keyChanges, positions []int) bool {
	return slices.ContainsFunc(keys, func(k keyChanges) bool {
		return len(k.changes) > 1 && slices.ContainsFunc(k.changes, func(c fold.Change) bool {
			_, found := slices.BinarySearch(positions, c.Index)
			return found
		})
	})
}

// assumeAbsent picks a key that Redis calls new, if a mistake would show: only an insert meets the row that is there.
func (m *merger) assumeAbsent(k *keyChanges) bool {
	return m.seen != nil && !m.seen[k.key] &&
		!slices.ContainsFunc(k.changes, func(c fold.Change) bool { return c.Op != row.Upsert || c.Unchanged != "" })
}

// withoutNeedlessRepairs drops the changes that their rows have had, and still show.
func (m *merger) withoutNeedlessRepairs(ctx context.Context, writes []fold.Write) ([]fold.Write, error) {
	var repairs []int
	for _, w := range writes {
		if w.Repair {
			repairs = append(repairs, w.Index)
		}
	}
	differs, err := m.differing(ctx, m.batch, repairs, nil)
	if err != nil {
		return nil, err
	}
	for i, position := range repairs {
		if len(differs[i]) > 0 {
			m.verdicts[position] = fold.Updates
		}
	}
	return slices.DeleteFunc(writes, func(w fold.Write) bool { return w.Repair && m.verdicts[w.Index] == fold.NoEffect }), nil
}

// toastableRow is half the size from which Postgres stores a row's values apart, and Debezium leaves the unchanged ones out.
const toastableRow = 1024

// report adds the verdicts to done. dropped is sorted.
func (m *merger) report(positions, dropped []int, done *written) {
	// A patch may hold fields that nothing newer has. So may a large row, if the newer ones had Debezium's placeholder.
	patches := m.Route.Envelope != config.EnvelopeDebezium && m.Route.Absent != config.AbsentReset
	for _, position := range positions {
		change := m.batch.Changes[position]
		_, wasDropped := slices.BinarySearch(dropped, position)
		switch verdict := m.verdicts[position]; {
		case wasDropped:
			done.dropped = append(done.dropped, position)
		case verdict == fold.Inserts:
			done.inserted = append(done.inserted, position)
		case verdict == fold.Updates:
			done.updated = append(done.updated, position)
		case verdict == fold.Deletes:
			done.deleted = append(done.deleted, position)
		case verdict == fold.LacksRow:
			done.reject(position, change, CodeNoRow, change.Effect.Unchanged, fmt.Sprintf("column %s: the record has Debezium's placeholder "+
				"for an unchanged value, and there is no row to keep it from; set REPLICA IDENTITY FULL on the source table", change.Effect.Unchanged))
		case verdict == fold.Stale && m.batch.Retried != nil && change.Effect.Op == row.Upsert && (patches || len(change.Row) >= toastableRow):
			done.reject(position, change, CodeOvertaken, "",
				"a newer change has overtaken it; it may hold fields that nothing else has, so it stays until it is purged")
		case verdict == fold.Stale:
			done.stale = append(done.stale, position)
		}
	}
}
