package sink

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"

	"github.com/jackc/pgx/v5"

	"oncesink/internal/row"
)

// The catalog gives a partition's bounds only as SQL.
const boundsSQL = `
select nullif(substring(pg_get_expr(relpartbound, 0) from '^FOR VALUES FROM [(]''?([^'',)]+)''?[)] TO'), 'MINVALUE')::%s
from pg_inherits join pg_class on oid = inhrelid where inhparent = %d`

// readBounds reads the bounds of a table with many ranges of one time or integer column.
// They only steer the order of rows, so it does no harm when they go out of date.
func (h *holder) readBounds(ctx context.Context, tx pgx.Tx) error {
	if h.partitions <= manyPartitions || len(h.PartitionKey) != 1 {
		return nil
	}
	c := columnNamed(h.columns, h.PartitionKey[0])
	if !slices.Contains([]string{"timestamptz", "timestamp", "date", "int2", "int4", "int8"}, c.Type.Name) {
		return nil
	}
	result := tx.Conn().PgConn().ExecParams(ctx, fmt.Sprintf(boundsSQL, c.base, h.OID), nil, nil, nil, allBinary).Read()
	for _, values := range result.Rows {
		if values[0] != nil {
			h.bounds = append(h.bounds, values[0])
		}
	}
	slices.SortFunc(h.bounds, bytes.Compare)
	return result.Err
}

// byPartition groups rows by partition, each group in key order: scattered over many,
// COPY would write them one at a time. Their entries are locked by then, so this cannot deadlock on a key.
func (l *ledger) byPartition(set rowSet) rowSet {
	own := l.space().holders[0]
	at := slices.IndexFunc(l.table.columns, func(c column) bool { return slices.Contains(own.PartitionKey, c.Name) })
	if len(own.bounds) == 0 || at < 0 {
		return set
	}
	groups := pluck(set.rows, func(r row.Row) int {
		cell, _ := r[len(r.Prefix(at)):].Next()
		return sort.Search(len(own.bounds), func(i int) bool { return bytes.Compare(own.bounds[i], cell.Value()) > 0 })
	})
	order := allPositions(len(groups))
	slices.SortFunc(order, func(x, y int) int { return cmp.Or(groups[x]-groups[y], x-y) })
	return set.only(order)
}
