package sink

import (
	"context"
	"errors"

	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
)

var (
	// ErrTableChanged means that the table is no longer what the rows were
	// encoded for. Nothing was written: describe the table and encode them again.
	ErrTableChanged = errors.New("the table's definition changed")
	// ErrCheckpointMoved means that a checkpoint is not where this member left
	// it: Postgres lost a transaction, or another member has the partition.
	ErrCheckpointMoved = errors.New("the checkpoint is not where this member left it")

	errMarksWrong = errors.New("the marks did not match the table")
	// errSpaceChanged means that the key space must be prepared before the write is tried again.
	errSpaceChanged = errors.New("the key space changed")
)

// blamelessError is a failure of a write's bookkeeping. It does not unwrap, so it cannot pass for the rejection of a row.
type blamelessError struct{ cause error }

func (e *blamelessError) Error() string { return e.cause.Error() }

// Transient reports whether err may pass with no change to the config or the grants.
func Transient(err error) bool {
	err = rootCause(err)
	_, isUnsuitable := errors.AsType[*catalog.UnsuitableError](err)
	_, isRefused := errors.AsType[*refusedError](err)
	return !isUnsuitable && !isRefused && pg.Classify(err) == pg.Retry
}

// TimedOut reports whether a write ran into postgres.timeout, or into a time limit of the server's.
func TimedOut(err error) bool {
	err = rootCause(err)
	return errors.Is(err, context.DeadlineExceeded) || pg.HasCode(err, pg.CodeCancelled, pg.CodeTransactionTimeout)
}

// Unmigrated reports whether a read of the oncesink schema failed because nothing has created it yet.
func Unmigrated(err error) bool { return pg.HasCode(err, pg.CodeUndefinedTable) }

// rootCause looks behind a blamelessError.
func rootCause(err error) error {
	if blameless, ok := errors.AsType[*blamelessError](err); ok {
		return blameless.cause
	}
	return err
}
