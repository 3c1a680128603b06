package catalog

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"oncesink/sink/internal/pg"
)

// ReadConstraints returns the columns of each constraint and index, by the name that errors give.
func ReadConstraints(ctx context.Context, conn pg.Querier, oid uint32) (map[string][]string, error) {
	rows, _ := conn.Query(ctx, TreeSQL+`
		select name::text, array(select attname::text from pg_attribute where attrelid = relid and attnum = any(numbers) order by attnum)
		from (
			select conname, relid, conkey from tree join pg_constraint on conrelid = relid
			union all
			select relname, relid, `+indexColumnsSQL+` from tree join pg_index on indrelid = relid join pg_class c on c.oid = indexrelid
		) named (name, relid, numbers)`, oid)
	constraints := map[string][]string{}
	var name string
	var columns []string
	_, err := pgx.ForEachRow(rows, []any{&name, &columns}, func() error {
		constraints[name] = slices.Clone(columns)
		return nil
	})
	return constraints, err
}
