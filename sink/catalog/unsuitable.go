package catalog

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// UnsuitableError says why a route cannot load its table, and how to fix that.
type UnsuitableError struct{ Problem string }

func (e *UnsuitableError) Error() string { return e.Problem }

// Unsuitable returns an *UnsuitableError.
func Unsuitable(format string, args ...any) error {
	return &UnsuitableError{Problem: fmt.Sprintf(format, args...)}
}

// LedgerNamePattern matches the names of ledgers in the oncesink schema.
const LedgerNamePattern = `'^ledger_[0-9a-f]{16}$'`

// unloggedOwnSQL lists the unlogged tables of the oncesink schema, by pg_depend
// because pg_class has no index on the schema. A ledger concerns only its own routes.
const unloggedOwnSQL = `array(select objid::regclass::text from pg_depend
	where refclassid = 'pg_namespace'::regclass and refobjid = to_regnamespace('oncesink') and classid = 'pg_class'::regclass
		and exists(select from pg_class where oid = objid and relkind = 'r' and relpersistence <> 'p'
			and relname !~ ` + LedgerNamePattern + ` offset 0))`

func checkOwnTablesLogged(ctx context.Context, tx pgx.Tx) error {
	var unlogged []string
	if err := tx.QueryRow(ctx, "select "+unloggedOwnSQL).Scan(&unlogged); err != nil || len(unlogged) == 0 {
		return err
	}
	return UnloggedError(unlogged[0])
}

// UnloggedError refuses a table that a crash would empty.
func UnloggedError(table string) error {
	return Unsuitable("a crash would empty the unlogged table %[1]s and keep what was committed with it; "+
		"run: ALTER TABLE %[1]s SET LOGGED;", table)
}

// UseLedger ends the message about rows that a trigger moves to other tables.
const UseLedger = "where no unique index of this table sees them, so a key would be stored again and again; " +
	"set unique_by: ledger, and the route's key"
