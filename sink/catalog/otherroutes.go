package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"oncesink/config"
	"oncesink/sink/internal/pg"
)

// checkOtherRoutes refuses a table that another route would order differently.
// The configuration's own check cannot tell that names such as t and public.t are one table.
func (t *Table) checkOtherRoutes(ctx context.Context, tx pgx.Tx, routes []config.Route) error {
	for _, other := range routes {
		setting := t.Route.OrderDiffers(other)
		if setting == "" || !t.Route.MayShareTable(other) {
			continue
		}
		same, err := t.isNamed(ctx, tx, other.Table)
		if err != nil {
			return err
		}
		if same {
			return Unsuitable("route %s loads it too, as %s, so %s must be the same in both routes", other.Name, other.Table, setting)
		}
	}
	return nil
}

// isNamed reports whether a name in SQL syntax is the table's. One that Postgres refuses to look up is not, and leaves tx usable.
func (t *Table) isNamed(ctx context.Context, tx pgx.Tx, name string) (same bool, err error) {
	err = pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `select to_regclass($1)::oid is not distinct from $2::oid`, name, t.OID).Scan(&same)
	})
	if err != nil && pg.Classify(err) != pg.Retry {
		return false, nil
	}
	return same, err
}
