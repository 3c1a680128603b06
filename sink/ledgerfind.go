package sink

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
)

// find searches the key space for the rows at the positions, and returns those that it did not find.
// It looks first where the ledger says, which an UPDATE or a trigger may have made wrong, and then everywhere.
func (l *ledger) find(ctx context.Context, conn *pgx.Conn, s search, rows []row.Row, positions []int) ([]int, error) {
	space := l.space()
	if len(positions) > 0 && space.guides() {
		probes, err := l.guidedProbes(ctx, conn, space, pick(rows, positions))
		if err != nil {
			return nil, err
		}
		if positions, err = l.table.ask(ctx, conn, s, probes, rows, positions); err != nil {
			return nil, err
		}
	}
	return l.table.ask(ctx, conn, s, pluck(space.holders, holder.probe), rows, positions)
}

// probe looks in all of a table. With many partitions or no index, one scan may cost less than a probe a key.
func (h holder) probe() probe {
	keyFindsPartition := len(h.PartitionKey) > 0 && len(h.places) == 0
	scan := !h.indexed() || h.partitions > 0 && !keyFindsPartition
	return probe{table: h.Name, columns: h.columns, condition: h.key.matches(h.storedKey), scan: scan}
}

// guides reports whether the ledger can save a search from looking in every partition.
func (s *keySpace) guides() bool {
	return slices.ContainsFunc(s.holders, func(h holder) bool { return h.indexed() && len(s.remembered(h)) > 0 })
}

// inPlaceSQL is the condition that "stored" is where "entry" says.
func inPlaceSQL(places []place) (sql string) {
	for _, p := range places {
		sql += fmt.Sprintf(" and stored.%s = entry.%s", quote(p.Column), p.name())
	}
	return sql
}

// manyPartitions is where planning for all of them costs more than asking which
// are needed, and about as many as COPY buffers rows for.
const manyPartitions = 24

func (l *ledger) guidedProbes(ctx context.Context, conn *pgx.Conn, s *keySpace, rows []row.Row) ([]probe, error) {
	through := fmt.Sprintf(", lateral (select * from %s as entry where %s offset 0) as entry",
		s.ledger, s.holders[0].key.matches(func(i int) string { return "entry." + ledgerKey(i) }))
	var probes []probe
	for _, h := range s.holders {
		p, places := h.probe(), s.remembered(h)
		if h.indexed() && len(places) > 0 {
			p.scan, p.through, p.condition = false, through, p.condition+inPlaceSQL(places)
			if h.partitions > manyPartitions {
				span, err := l.spanSQL(ctx, conn, places, through, rows)
				if err != nil {
					return nil, err
				}
				p.condition += span
			}
		}
		if !p.scan {
			probes = append(probes, p)
		}
	}
	return probes, nil
}

// spanSQL is a condition with the least and greatest places of the rows' entries
// as constants, by which Postgres leaves the other partitions out of its plan.
func (l *ledger) spanSQL(ctx context.Context, conn *pgx.Conn, places []place, through string, rows []row.Row) (string, error) {
	var spans []string
	for _, p := range places {
		if p.Ordered {
			// Unlike min and max, percentile_disc takes every type that can be sorted.
			spans = append(spans, fmt.Sprintf(`format(' and stored.%%I between %%L and %%L', %s,
				percentile_disc(0) within group (order by entry.%[2]s), percentile_disc(1) within group (order by entry.%[2]s))`, literal(p.Column), p.name()))
		}
	}
	if len(spans) == 0 {
		return "", nil
	}
	in := l.table.input(leading(rows, l.table.Plan.KeyColumns))
	result := in.run(ctx, conn, fmt.Sprintf("select %s from %s as wanted%s", strings.Join(spans, " || "), l.table.wantedSQL(in), through))
	if result.Err != nil {
		return "", result.Err
	}
	return string(result.Rows[0][0]), nil
}

// RepeatedKeys calls visit for each key, a JSON object, that several rows have in
// the tables of a ledger route's key space. It reads those tables once, however long that takes.
func (t *Table) RepeatedKeys(ctx context.Context, visit func(key json.RawMessage, rows int) error) error {
	if t.ledger == nil {
		return nil
	}
	holders := t.ledger.space().holders
	names := quoteList(holders[0].paired)
	keys := pluck(holders, func(h holder) string { return fmt.Sprintf("select %s from %s", quoteList(h.paired), h.Name) })
	sql := fmt.Sprintf(`select (select row_to_json(k.*)::text from (select %[1]s) as k), count(*)
		from (%[2]s) as keys where num_nulls(%[1]s) = 0 group by %[1]s having count(*) > 1 order by %[1]s`, names, strings.Join(keys, " union all "))
	return t.db.patiently(ctx, func(tx pgx.Tx) error {
		var key string
		var count int
		rows, _ := tx.Query(ctx, sql)
		_, err := pgx.ForEachRow(rows, []any{&key, &count}, func() error { return visit(json.RawMessage(key), count) })
		return err
	})
}
