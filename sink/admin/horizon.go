package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"oncesink/sink"
)

// Horizon is where the partitions of a table end that is partitioned by ranges of one column, with none for all further values.
type Horizon struct {
	Table  string `json:"table"`
	Column string `json:"column"`
	// End is the first value that no partition takes, or empty where there is no partition.
	End string `json:"end"`
	// At is that value where it is a time.
	At *time.Time `json:"at,omitempty"`
	// Near is set where there is no partition beyond the one for the present time, or for the greatest value so far.
	Near bool `json:"near"`
}

// String says when the partitions run out.
func (h Horizon) String() string {
	switch {
	case h.End == "":
		return fmt.Sprintf("%s has no partition, so every row is a dead letter until it has one", h.Table)
	case h.At != nil && h.At.Before(time.Now()):
		return fmt.Sprintf("the partitions of %s ran out at %s = %s; later rows are dead letters until one is added", h.Table, h.Column, h.End)
	case h.Near:
		return fmt.Sprintf("%s is in its last partition, and they run out at %s = %s; add the next", h.Table, h.Column, h.End)
	}
	return fmt.Sprintf("the partitions of %s run out at %s = %s", h.Table, h.Column, h.End)
}

// The catalog gives a partition's bounds only as SQL.
const (
	rangeColumnSQL = `select format('%I.%I', nspname, relname), attname::text, atttypid::regtype::text
		from pg_partitioned_table join pg_class c on c.oid = partrelid join pg_namespace n on n.oid = relnamespace
		join pg_attribute on attrelid = partrelid and attnum = partattrs[0]
		where partrelid = to_regclass($1) and partstrat = 'r' and partnatts = 1 and partdefid = 0
			and atttypid = any('{timestamptz,timestamp,date,int2,int4,int8}'::regtype[])`

	lastRangeSQL = `select coalesce(bounds[2], ''), coalesce(nullif(bounds[1], 'MINVALUE'), '-32768'), %s
		from pg_inherits join pg_class on oid = inhrelid,
			regexp_match(pg_get_expr(relpartbound, 0), '^FOR VALUES FROM [(]''?([^'')]+)''?[)] TO [(]''?([^'')]+)''?[)]') as bounds
		where inhparent = $1::regclass order by nullif(bounds[2], 'MAXVALUE')::%s desc nulls first limit 1`
	timeRangeSQL = `nullif(nullif(bounds[2], 'MAXVALUE'), 'infinity')::timestamptz, coalesce(nullif(bounds[1], 'MINVALUE')::timestamptz <= now(), true)`
)

// ReadHorizon returns nil for a table that is missing, is partitioned otherwise or not at all, or cannot run out of partitions.
func ReadHorizon(ctx context.Context, db *sink.DB, table string) (horizon *Horizon, err error) {
	err = db.ReadOnly(ctx, func(ctx context.Context, tx pgx.Tx) error {
		var h Horizon
		var typ, lastStart string
		if err := tx.QueryRow(ctx, rangeColumnSQL, table).Scan(&h.Table, &h.Column, &typ); err != nil {
			return err
		}
		isTime, selected := typ == "date" || strings.HasPrefix(typ, "timestamp"), "null::timestamptz, false"
		if isTime {
			selected = timeRangeSQL
		}
		err := tx.QueryRow(ctx, fmt.Sprintf(lastRangeSQL, selected, typ), h.Table).Scan(&h.End, &lastStart, &h.At, &h.Near)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			h.Near, err = true, nil
		case h.End == "MAXVALUE" || h.End == "infinity":
			return nil
		case err == nil && !isTime:
			inLast := fmt.Sprintf("select exists(select from %s where %s >= $1::text::%s)", h.Table, pgx.Identifier{h.Column}.Sanitize(), typ)
			err = tx.QueryRow(ctx, inLast, lastStart).Scan(&h.Near)
		}
		horizon = &h
		return err
	})
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return nil, fmt.Errorf("table %s: read the bounds of its partitions: %w", table, err)
	}
	return horizon, nil
}
