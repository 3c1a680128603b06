package sink

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/mapping"
)

func (t *Table) ownProbe() probe {
	return probe{table: t.Name, columns: t.columns, condition: t.key.matches(func(i int) string { return t.key.parts[i].sql() })}
}

func (t *Table) search(ctx context.Context, conn *pgx.Conn, s search, rows []mapping.Row) error {
	_, err := t.ask(ctx, conn, s, []probe{t.ownProbe()}, rows, allPositions(len(rows)))
	return err
}

// allStored reports whether each of the rows' keys has a row in the table. Only keys are sent.
func (t *Table) allStored(ctx context.Context, conn *pgx.Conn, rows []mapping.Row) (bool, error) {
	in := t.input(leading(rows, t.Plan.KeyColumns))
	// OFFSET 0 keeps this one index probe a key.
	result := in.run(ctx, conn, fmt.Sprintf("select 1 from %s as wanted where not exists (select from %s as stored where %s offset 0)",
		t.wantedSQL(in), t.Name, t.ownProbe().condition))
	return len(result.Rows) == 0, result.Err
}
