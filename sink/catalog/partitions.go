package catalog

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// The catalog gives a partition's bounds only as SQL.
const boundsSQL = `
select nullif(substring(pg_get_expr(relpartbound, 0) from '^FOR VALUES FROM [(]''?([^'',)]+)''?[)] TO'), 'MINVALUE')::%s
from pg_inherits join pg_class on oid = inhrelid where inhparent = %d`

// readBounds reads the bounds of a table with many ranges of one time or integer column.
// They only steer the order of rows, so it does no harm when they go out of date.
func (h *SpaceTable) readBounds(ctx context.Context, tx pgx.Tx) error {
	if h.Partitions <= ManyPartitions || len(h.PartitionKey) != 1 {
		return nil
	}
	c := ColumnNamed(h.Columns, h.PartitionKey[0])
	if !slices.Contains([]string{"timestamptz", "timestamp", "date", "int2", "int4", "int8"}, c.Type.Name) {
		return nil
	}
	result := tx.Conn().PgConn().ExecParams(ctx, fmt.Sprintf(boundsSQL, c.Base, h.OID), nil, nil, nil, []int16{pgx.BinaryFormatCode}).Read()
	for _, values := range result.Rows {
		if values[0] != nil {
			h.Bounds = append(h.Bounds, values[0])
		}
	}
	slices.SortFunc(h.Bounds, bytes.Compare)
	return result.Err
}

// ManyPartitions is where planning for all of them costs more than asking which
// are needed, and about as many as COPY buffers rows for.
const ManyPartitions = 24
