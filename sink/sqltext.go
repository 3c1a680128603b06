package sink

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

func quoteList(names []string) string { return strings.Join(pluck(names, quote), ", ") }

// literal quotes text for SQL, whatever standard_conforming_strings is.
func literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// UniqueIndexSQL returns the statement that makes a key's unique index.
func UniqueIndexSQL(table string, key []string) string {
	return fmt.Sprintf("CREATE UNIQUE INDEX ON %s (%s);", table, quoteList(key))
}

// lookupIndexSQL returns the statement that makes the plain index by which a ledger route finds its rows.
func lookupIndexSQL(table string, key []string) string {
	return fmt.Sprintf("CREATE INDEX ON %s (%s);", table, quoteList(key))
}
