package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	// ErrTableChanged means that the table is no longer what the rows were
	// encoded for. Nothing was written: load the table and encode them again.
	ErrTableChanged = errors.New("the table's definition changed")
	// ErrCheckpointMoved means that a checkpoint is not where this member left
	// it: Postgres lost a transaction, or another member has the partition.
	ErrCheckpointMoved = errors.New("the checkpoint is not where this member left it")

	errLostBet = errors.New("the marks did not match the table")
)

// UnsuitableError says why a route cannot load its table, and how to fix that.
type UnsuitableError struct{ Problem string }

func (e *UnsuitableError) Error() string { return e.Problem }

func unsuitable(format string, args ...any) error {
	return &UnsuitableError{Problem: fmt.Sprintf(format, args...)}
}

const (
	codeCardinality        = "21000"
	codeSequenceExhausted  = "2200H"
	codeNotNullViolation   = "23502"
	codeUniqueViolation    = "23505"
	codeCheckViolation     = "23514"
	codeReadOnly           = "25006"
	codeNotAuthorized      = "28000"
	codeWrongPassword      = "28P01"
	codeTransactionTimeout = "25P04"
	codeDeadlock           = "40P01"
	codeNoPrivilege        = "42501"
	codeUndefinedColumn    = "42703"
	codeUndefinedFunction  = "42883"
	codeUndefinedTable     = "42P01"
	codeLimitExceeded      = "54000"
	codeLockTimeout        = "55P03"
	codeCancelled          = "57014"
	codeDataCorrupted      = "XX001"
	codeIndexCorrupted     = "XX002"
)

// action is what an error calls for.
type action int

const (
	// hold keeps the partition where it is until a person mends the cause.
	hold action = iota
	// retry waits for the server.
	retry
	// reject blames a row.
	reject
	// examine is hold, unless the row is shown to be the cause. The input functions of tsquery, ltree, hstore
	// and others use the classes of broken SQL, and a trigger or an extension may raise anything.
	examine
)

// valueParsers are the server's source files that parse values and, on a bad one,
// raise the classes of broken SQL. A trigger or a generated column may call them on any column.
var valueParsers = []string{"tsquery.c", "tsvector_parser.c", "jsonpath_scan.l", "ltree_io.c", "ltxtquery_io.c", "hstore_io.c"}

func classify(err error) action {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || len(pgErr.Code) != 5 {
		return retry
	}
	class := pgErr.Code[:2]
	raised := pgErr.Routine == raiseRoutine
	unavailable := slices.Contains([]string{"08", "53", "57", "58"}, class) || hasCode(err, codeTransactionTimeout, codeReadOnly)
	switch {
	case class == "40", hasCode(err, codeLockTimeout):
		return retry
	case raised && (unavailable || class == "55" || hasCode(err, codeNoPrivilege, codeSequenceExhausted)):
		return examine // a trigger's own verdict on a row, or an error that it caught and passed on
	case unavailable:
		return retry
	case hasCode(err, codeSequenceExhausted, codeNoPrivilege, codeDataCorrupted, codeIndexCorrupted),
		pgErr.Code == codeLimitExceeded && slices.Contains([]string{"GetNewTransactionId", "GetNewMultiXactId"}, pgErr.Routine):
		return hold
	case slices.Contains([]string{"22", "23", "44", "P0"}, class), hasCode(err, codeCardinality, codeLimitExceeded, "54001"),
		slices.Contains(valueParsers, pgErr.File):
		return reject
	case slices.Contains([]string{"42", "XX", "0A"}, class):
		if pgErr.Position != 0 || pgErr.InternalPosition != 0 {
			return hold // it points into a statement, not a value
		}
		return examine
	case raised:
		return reject // a trigger's RAISE, with a code of its own
	case slices.Contains([]string{"20", "27", "2F", "38", "39"}, class):
		return examine // a function failed
	}
	return hold
}

// raiseRoutine is where the server reports a PL/pgSQL RAISE from.
const raiseRoutine = "exec_stmt_raise"

// withholdMessage blanks a message that a trigger or an extension wrote. It may
// quote a value, and an error that holds a partition is logged.
func withholdMessage(err error) {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return
	}
	inClass := func(class string) bool { return strings.HasPrefix(pgErr.Code, class) }
	if pgErr.Routine == raiseRoutine || slices.ContainsFunc([]string{"XX", "38", "39"}, inClass) {
		pgErr.Message = "the message may quote a record, so it is left to the server's log"
	}
}

// blamelessError is a failure of a write's bookkeeping. It does not unwrap, so it cannot pass for the rejection of a row.
type blamelessError struct{ cause error }

func (e *blamelessError) Error() string { return e.cause.Error() }

// Transient reports whether err may pass with no change to the config or the grants.
func Transient(err error) bool {
	err = rootCause(err)
	_, isUnsuitable := errors.AsType[*UnsuitableError](err)
	_, isRefused := errors.AsType[*refusedError](err)
	return !isUnsuitable && !isRefused && classify(err) == retry
}

// TimedOut reports whether a write ran into postgres.timeout, or into a time limit of the server's.
func TimedOut(err error) bool {
	err = rootCause(err)
	return errors.Is(err, context.DeadlineExceeded) || hasCode(err, codeCancelled, codeTransactionTimeout)
}

// Unmigrated reports whether a read of the oncesink schema failed because nothing has created it yet.
func Unmigrated(err error) bool { return hasCode(err, codeUndefinedTable) }

// rootCause looks behind a blamelessError.
func rootCause(err error) error {
	if blameless, ok := errors.AsType[*blamelessError](err); ok {
		return blameless.cause
	}
	return err
}

func hasCode(err error, codes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, pgErr.Code)
}
