package sink

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

const (
	// isolationChunk is how many rows go into one statement while bad rows are sought.
	// Trying a whole batch at once would write its good rows several times over.
	isolationChunk = 256
	// shortestDryRun is what a chunk that fails is cut into, since a dry run costs several times as much for a good row as a statement.
	shortestDryRun = 32
	// longestDryRun bounds the chunks while most rows are refused, when longer ones save round trips and waste nothing.
	longestDryRun = 4096
	// denseRefusals is the one row in so many from which a chunk is expected to fail, and is not tried in one statement.
	denseRefusals = 128
)

// isolate is the plain write for a batch with bad rows. It goes through the batch in
// chunks, in offset order, and its result is that of writing the records one at a time.
//
// A chunk that fails has a dry run, which finds all of its bad rows with no error in the server's log, and the
// others are then written in one statement. While refusals are dense, chunks start with the dry run.
// Where a dry run cannot tell, the chunk is halved until each bad row is by itself.
func isolate(ins *inserter, b *Batch, dense bool) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (written, error) {
		if _, err := conn.Exec(ctx, deferSQL+";"+rowsql.SaveSQL); err != nil {
			return written{}, err
		}
		s := isolation{table: ins, conn: conn, batch: b}
		dense, size := dense, isolationChunk
		for rest := slice.Indexes(len(b.Changes)); len(rest) > 0; {
			chunk := rest[:min(size, len(rest))]
			rest = rest[len(chunk):]
			rejectedBefore, insertedBefore := len(s.rejected), s.newRows()
			write := s.writeLikelyGood
			if dense {
				write = s.writeLikelyBad
			}
			if err := write(ctx, chunk); err != nil {
				return written{}, err
			}
			rejected, inserted := len(s.rejected)-rejectedBefore, s.newRows()-insertedBefore
			// A chunk that inserts nothing may be all bad rows whose keys are stored.
			dense = isDense(rejected, len(chunk)) || inserted == 0
			if dense && rejected >= inserted {
				size = min(4*size, longestDryRun)
			} else {
				size = isolationChunk
			}
		}
		return s.written, nil
	}
}

func isDense(rejected, changes int) bool { return rejected > 0 && rejected*denseRefusals >= changes }

// isolation is such a write under way. Its savepoint always stands after the last good row.
type isolation struct {
	table *inserter
	conn  *pgx.Conn
	batch *Batch
	written
	// works is set once the table has taken a row in this transaction.
	works bool
	// constraints are read at the first rejection: one may be newer than the table's description.
	constraints map[string][]string
}

const (
	deferSQL         = "set constraints all deferred"
	checkDeferredSQL = "set constraints all immediate"
)

// writeLikelyGood tries one statement, and then one for each piece.
func (s *isolation) writeLikelyGood(ctx context.Context, positions []int) error {
	err := s.insert(ctx, positions)
	if err == nil || !s.table.MayBlameRow(err) {
		return err
	}
	if err := rowsql.RollBack(ctx, s.conn); err != nil {
		return err
	}
	if len(positions) <= shortestDryRun {
		return s.writeLikelyBad(ctx, positions)
	}
	for len(positions) > 0 {
		piece, before := positions[:min(shortestDryRun, len(positions))], len(s.rejected)
		positions = positions[len(piece):]
		if err := s.writeLikelyGood(ctx, piece); err != nil {
			return err
		}
		// One bad row may be the only one. After a second, more are likely.
		if len(s.rejected)-before > 1 && len(positions) > 0 {
			return s.writeLikelyBad(ctx, positions)
		}
	}
	return nil
}

// writeLikelyBad starts with a dry run.
func (s *isolation) writeLikelyBad(ctx context.Context, positions []int) error {
	refusals, err := s.insertAfterDryRun(ctx, positions)
	if err == nil {
		return s.rejectAll(ctx, refusals)
	}
	if !errors.Is(err, errInconclusive) && Transient(err) {
		return err
	}
	// Halving meets the same error again if it is one that must hold the route.
	if err := rowsql.RollBack(ctx, s.conn); err != nil {
		return err
	}
	bisection := rowsql.Bisection{Conn: s.conn, Try: s.insert, Blames: s.table.MayBlameRow, Refused: s.rejectUnlessStored}
	for chunk := range slices.Chunk(positions, isolationChunk) {
		if err := bisection.Run(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}

// insert writes changes in one statement.
func (s *isolation) insert(ctx context.Context, positions []int) error {
	w, err := s.table.insert(ctx, s.conn, s.batch, positions, offsetOrder)
	if err != nil {
		return err
	}
	return s.keep(ctx, w)
}

// keep checks the deferred constraints of what was just written, which would otherwise fail the commit, and moves the savepoint past it.
func (s *isolation) keep(ctx context.Context, w written) error {
	if _, err := s.conn.Exec(ctx, checkDeferredSQL+";"+deferSQL+";"+rowsql.KeepSQL); err != nil {
		return err
	}
	s.add(w)
	return nil
}

var errInconclusive = errors.New("the dry run was inconclusive")

// insertAfterDryRun writes the changes that a dry run accepts, and returns the refusals of those that are no duplicates.
func (s *isolation) insertAfterDryRun(ctx context.Context, positions []int) (refusals []refusal, _ error) {
	ins := s.table
	if len(ins.runs(s.batch, positions, offsetOrder)) > 1 {
		return nil, errInconclusive
	}
	unstored, err := ins.unstored(ctx, s.conn, s.batch, positions)
	if err != nil {
		return nil, err
	}
	if !ins.mayChangeKeys() {
		positions = unstored
	}
	if len(positions) == 0 {
		return nil, nil
	}
	set, err := ins.complete(ctx, s.conn, s.batch.rows(positions))
	if err != nil {
		return nil, err
	}
	verdicts, err := ins.dryRun(ctx, s.conn, set)
	if err != nil {
		return nil, err
	}

	var accepted []int
	expected := 0
	for i, v := range verdicts {
		switch v.outcome {
		case dryInserted:
			accepted, expected = append(accepted, i), expected+1
		case dryPassed:
			accepted = append(accepted, i)
		case dryRefused:
			if !ins.conclusive(v.refusal) {
				return nil, errInconclusive
			}
			if _, isNew := slices.BinarySearch(unstored, positions[i]); isNew {
				v.position = positions[i]
				refusals = append(refusals, v.refusal)
			}
		}
	}
	if len(accepted) == 0 {
		return refusals, nil
	}
	w, err := ins.insertRun(ctx, s.conn, slice.Pick(positions, accepted), set.Only(accepted), offsetOrder)
	if err != nil {
		return nil, err
	}
	if w.newRows() != expected {
		// Another writer came between, or a trigger stores rows elsewhere. The verdicts assumed other rows than these.
		return nil, errInconclusive
	}
	return refusals, s.keep(ctx, w)
}

// unstored returns those of the positions whose changes' keys are not stored.
func (ins *inserter) unstored(ctx context.Context, conn *pgx.Conn, b *Batch, positions []int) ([]int, error) {
	rows, candidates := b.rows(positions), slice.Indexes(len(positions))
	var unknown []int
	if ins.ledger != nil {
		// A key that has no entry has no row, and to look for one would take every partition.
		var err error
		if unknown, err = ins.ledger.withoutEntry(ctx, conn, rows); err != nil {
			return nil, err
		}
		candidates = slice.Without(candidates, unknown)
	}
	missing, err := ins.stored.find(ctx, conn, ins.stored.keySearch(), rows, candidates)
	return slice.Pick(positions, slices.Sorted(slices.Values(append(unknown, missing...)))), err
}
