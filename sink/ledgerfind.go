package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// findInSpace searches the key space for the rows at the positions, and returns those that it did not find.
// It looks first where the ledger says, which an UPDATE or a trigger may have made wrong, and then everywhere.
func (loc *locator) findInSpace(ctx context.Context, conn *pgx.Conn, s search, rows []row.Row, positions []int) ([]int, error) {
	space := loc.space.Load()
	if len(positions) > 0 && guides(space) {
		probes, err := loc.guidedProbes(ctx, conn, space, slice.Pick(rows, positions))
		if err != nil {
			return nil, err
		}
		if positions, err = loc.ask(ctx, conn, s, probes, rows, positions); err != nil {
			return nil, err
		}
	}
	return loc.ask(ctx, conn, s, slice.Map(space.Tables, probeOf), rows, positions)
}

// probeOf looks in all of a table. With many partitions or no index, one scan may cost less than a probe a key.
func probeOf(h catalog.SpaceTable) probe {
	keyFindsPartition := len(h.PartitionKey) > 0 && len(h.PartitionColumns) == 0
	scan := !h.Indexed() || h.Partitions > 0 && !keyFindsPartition
	return probe{table: h.Name, columns: h.Columns, condition: rowsql.KeyMatches(h.Key, h.StoredKey), scan: scan}
}

// guides reports whether the ledger can save a search from looking in every partition.
func guides(s *catalog.KeySpace) bool {
	return slices.ContainsFunc(s.Tables, func(h catalog.SpaceTable) bool { return h.Indexed() && len(s.Remembered(h)) > 0 })
}

// inPartitionSQL is the condition that "stored" is where "entry" says.
func inPartitionSQL(partitioning []catalog.PartitionColumn) (sql string) {
	for _, p := range partitioning {
		sql += fmt.Sprintf(" and stored.%s = entry.%s", pg.Quote(p.Column), p.LedgerColumn())
	}
	return sql
}

func (loc *locator) guidedProbes(ctx context.Context, conn *pgx.Conn, s *catalog.KeySpace, rows []row.Row) ([]probe, error) {
	through := fmt.Sprintf(", lateral (select * from %s as entry where %s offset 0) as entry",
		s.Ledger, rowsql.KeyMatches(s.Tables[0].Key, func(i int) string { return "entry." + catalog.LedgerKey(i) }))
	var probes []probe
	for _, h := range s.Tables {
		p, partitioning := probeOf(h), s.Remembered(h)
		if h.Indexed() && len(partitioning) > 0 {
			p.scan, p.through, p.condition = false, through, p.condition+inPartitionSQL(partitioning)
			if h.Partitions > catalog.ManyPartitions {
				span, err := loc.spanSQL(ctx, conn, partitioning, through, rows)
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

// spanSQL is a condition with the least and greatest partition values of the rows' entries
// as constants, by which Postgres leaves the other partitions out of its plan.
func (loc *locator) spanSQL(ctx context.Context, conn *pgx.Conn, partitioning []catalog.PartitionColumn,
	through string, rows []row.Row,
) (string, error) {
	var spans []string
	for _, p := range partitioning {
		if p.Ordered {
			// Unlike min and max, percentile_disc takes every type that can be sorted.
			spans = append(spans, fmt.Sprintf(`format(' and stored.%%I between %%L and %%L', %s,
				percentile_disc(0) within group (order by entry.%[2]s), percentile_disc(1) within group (order by entry.%[2]s))`,
				pg.Literal(p.Column), p.LedgerColumn()))
		}
	}
	if len(spans) == 0 {
		return "", nil
	}
	in := loc.Input(rowsql.Leading(rows, loc.Layout.KeyColumns))
	result := in.Run(ctx, conn, fmt.Sprintf("select %s from %s as wanted%s", strings.Join(spans, " || "), loc.WantedSQL(in), through))
	if result.Err != nil {
		return "", result.Err
	}
	return string(result.Rows[0][0]), nil
}
