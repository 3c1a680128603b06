// Package pg has what all of sink needs to talk to Postgres: quoting, and the meaning of its errors.
package pg

import (
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// The SQLSTATEs that oncesink tells apart.
const (
	codeCardinality         = "21000"
	codeSequenceExhausted   = "2200H"
	CodeIntegrityViolation  = "23000"
	CodeNotNullViolation    = "23502"
	CodeForeignKeyViolation = "23503"
	CodeUniqueViolation     = "23505"
	CodeCheckViolation      = "23514"
	CodeReadOnly            = "25006"
	CodeNotAuthorized       = "28000"
	CodeWrongPassword       = "28P01"
	CodeTransactionTimeout  = "25P04"
	CodeDeadlock            = "40P01"
	CodeNoPrivilege         = "42501"
	CodeUndefinedColumn     = "42703"
	CodeUndefinedFunction   = "42883"
	CodeUndefinedTable      = "42P01"
	CodeLimitExceeded       = "54000"
	CodeLockTimeout         = "55P03"
	CodeCancelled           = "57014"
	codeDataCorrupted       = "XX001"
	codeIndexCorrupted      = "XX002"
)

// action is what an error calls for.
type action int

const (
	// hold keeps the partition where it is until a person mends the cause.
	hold action = iota
	// Retry waits for the server.
	Retry
	// Reject blames a row.
	Reject
	// Examine is hold, unless the row is shown to be the cause. The input functions of tsquery, ltree, hstore
	// and others use the classes of broken SQL, and a trigger or an extension may raise anything.
	Examine
)

// valueParsers are the server's source files that parse values and, on a bad one,
// raise the classes of broken SQL. A trigger or a generated column may call them on any column.
var valueParsers = []string{"tsquery.c", "tsvector_parser.c", "jsonpath_scan.l", "ltree_io.c", "ltxtquery_io.c", "hstore_io.c"}

// Classify says what an error calls for.
func Classify(err error) action {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || len(pgErr.Code) != 5 {
		return Retry
	}
	class := pgErr.Code[:2]
	raised := pgErr.Routine == RaiseRoutine
	unavailable := slices.Contains([]string{"08", "53", "57", "58"}, class) || HasCode(err, CodeTransactionTimeout, CodeReadOnly)
	switch {
	case class == "40", HasCode(err, CodeLockTimeout):
		return Retry
	case raised && (unavailable || class == "55" || HasCode(err, CodeNoPrivilege, codeSequenceExhausted)):
		return Examine // a trigger's own verdict on a row, or an error that it caught and passed on
	case unavailable:
		return Retry
	case HasCode(err, codeSequenceExhausted, CodeNoPrivilege, codeDataCorrupted, codeIndexCorrupted),
		pgErr.Code == CodeLimitExceeded && slices.Contains([]string{"GetNewTransactionId", "GetNewMultiXactId"}, pgErr.Routine):
		return hold
	case slices.Contains([]string{"22", "23", "44", "P0"}, class), HasCode(err, codeCardinality, CodeLimitExceeded, "54001"),
		slices.Contains(valueParsers, pgErr.File):
		return Reject
	case slices.Contains([]string{"42", "XX", "0A"}, class):
		if pgErr.Position != 0 || pgErr.InternalPosition != 0 {
			return hold // it points into a statement, not a value
		}
		return Examine
	case raised:
		return Reject // a trigger's RAISE, with a code of its own
	case slices.Contains([]string{"20", "27", "2F", "38", "39"}, class):
		return Examine // a function failed
	}
	return hold
}

// RaiseRoutine is where the server reports a PL/pgSQL RAISE from.
const RaiseRoutine = "exec_stmt_raise"

// PolicyRoutine is where it reports a row that a row-level policy refuses.
const PolicyRoutine = "ExecWithCheckOptions"

// WithholdMessage blanks a message that a trigger or an extension wrote. It may
// quote a value, and an error that holds a partition is logged.
func WithholdMessage(err error) {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return
	}
	inClass := func(class string) bool { return strings.HasPrefix(pgErr.Code, class) }
	if pgErr.Routine == RaiseRoutine || slices.ContainsFunc([]string{"XX", "38", "39"}, inClass) {
		pgErr.Message = "the message may quote a record, so it is left to the server's log"
	}
}

// HasCode reports whether err is the server's, with one of the codes.
func HasCode(err error, codes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, pgErr.Code)
}
