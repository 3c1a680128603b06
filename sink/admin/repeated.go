package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/sink"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/slice"
)

// RepeatedKeys calls visit for each key, a JSON object, that several rows have in
// the tables of a ledger route's key space. It reads those tables once, however long that takes.
func RepeatedKeys(ctx context.Context, db *sink.DB, t *catalog.Table, visit func(key json.RawMessage, rows int) error) error {
	if t.KeySpace == nil {
		return nil
	}
	tables := t.KeySpace.Tables
	names := pg.QuoteList(tables[0].LedgerOrder)
	keys := slice.Map(tables, func(h catalog.SpaceTable) string {
		return fmt.Sprintf("select %s from %s", pg.QuoteList(h.LedgerOrder), h.Name)
	})
	sql := fmt.Sprintf(`select (select row_to_json(k.*)::text from (select %[1]s) as k), count(*)
		from (%[2]s) as keys where num_nulls(%[1]s) = 0 group by %[1]s having count(*) > 1 order by %[1]s`,
		names, strings.Join(keys, " union all "))
	return db.Unbounded(ctx, func(tx pgx.Tx) error {
		var key string
		var count int
		rows, _ := tx.Query(ctx, sql)
		_, err := pgx.ForEachRow(rows, []any{&key, &count}, func() error { return visit(json.RawMessage(key), count) })
		return err
	})
}
