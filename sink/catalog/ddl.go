package catalog

import (
	"fmt"
	"slices"
	"strings"

	"oncesink/sink/internal/pg"
)

// UniqueIndexSQL returns the statement that makes a key's unique index.
func UniqueIndexSQL(table string, key []string) string {
	return fmt.Sprintf("CREATE UNIQUE INDEX ON %s (%s);", table, pg.QuoteList(key))
}

// lookupIndexSQL returns the statement that makes the plain index by which a ledger route finds its rows.
func lookupIndexSQL(table string, key []string) string {
	return fmt.Sprintf("CREATE INDEX ON %s (%s);", table, pg.QuoteList(key))
}

// MissingIndexes returns a CREATE INDEX statement for each table of a ledger
// route's key space in which a lookup has no index to use.
func (t *Table) MissingIndexes() (statements []string) {
	if t.KeySpace == nil {
		return nil
	}
	for _, h := range t.KeySpace.Tables {
		for _, table := range h.unindexed {
			statements = append(statements, lookupIndexSQL(table, h.LedgerOrder))
		}
	}
	return statements
}

// PendingLedgerSQL returns the statements that create the route's ledger, for an
// administrator to run where the role may not. It is empty if there is nothing to create.
func (t *Table) PendingLedgerSQL() string {
	if t.KeySpace == nil {
		return ""
	}
	return t.KeySpace.CreateSQL()
}

// CreateSQL returns the statements that create the ledger, or add the columns that it lacks.
func (s *KeySpace) CreateSQL() string {
	var sql strings.Builder
	if len(s.ledgerColumns) == 0 {
		fmt.Fprintf(&sql, "CREATE TABLE %s (", s.Ledger)
		for i, typ := range s.Tables[0].keyTypes {
			fmt.Fprintf(&sql, "%s %s, ", LedgerKey(i), typ)
		}
		fmt.Fprintf(&sql, "PRIMARY KEY (%s));\nCOMMENT ON TABLE %s IS %s;\n", s.KeyList(), s.Ledger, pg.Literal("The keys of "+s.Name))
	}
	have := slices.Clone(s.ledgerColumns)
	for _, h := range s.Tables {
		for _, p := range h.PartitionColumns {
			if !h.Filled && !slices.Contains(have, p.LedgerColumn()) {
				have = append(have, p.LedgerColumn())
				fmt.Fprintf(&sql, "ALTER TABLE %s ADD %s %s;\n", s.Ledger, p.LedgerColumn(), p.Type)
			}
		}
	}
	return sql.String()
}

// SetSequenceSQL returns the statement that moves a column's sequence past the values that are stored.
func (t *Table) SetSequenceSQL(c Column) string {
	return fmt.Sprintf("SELECT setval(%s, max(%s)) FROM %s;", pg.Literal(c.Sequence), pg.Quote(c.Name), t.Name)
}
