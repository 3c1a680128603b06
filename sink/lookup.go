package sink

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
)

func (t *Table) ownProbe() probe {
	table := t.Name
	if !t.relation.Partitioned && !t.relation.Hypertable {
		table = "only " + table // the index does not cover tables that inherit from this one
	}
	return probe{table: table, columns: t.columns, condition: t.key.matches(func(i int) string { return t.key.parts[i].sql() })}
}

// search returns the positions of the rows whose keys it did not find.
func (t *Table) search(ctx context.Context, conn *pgx.Conn, s search, rows []row.Row) ([]int, error) {
	if t.ledger != nil {
		return t.ledger.find(ctx, conn, s, rows, allPositions(len(rows)))
	}
	return t.ask(ctx, conn, s, []probe{t.ownProbe()}, rows, allPositions(len(rows)))
}

// allStored reports whether each of the rows' keys has a row in the table. Only keys are sent.
func (t *Table) allStored(ctx context.Context, conn *pgx.Conn, rows []row.Row) (bool, error) {
	if t.ledger != nil {
		missing, err := t.search(ctx, conn, t.keySearch(), rows)
		return len(missing) == 0, err
	}
	in := t.input(leading(rows, t.Plan.KeyColumns))
	own := t.ownProbe()
	// Unlike a search, this returns nothing for a key that is found.
	result := in.run(ctx, conn, fmt.Sprintf("select 1 from %s as wanted where not exists (select from %s as stored where %s offset 0)",
		t.wantedSQL(in), own.table, own.condition))
	return len(result.Rows) == 0, result.Err
}
