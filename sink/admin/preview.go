package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/internal/row"
	"oncesink/sink"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// Preview is what Postgres would make of a row.
type Preview struct {
	// Values runs parallel to the layout's columns. NULL and defaults are nil.
	Values []*string
	// Rejection is empty where nothing was found against the row.
	Rejection string
	// First is the position of the earliest acceptable row with the same key.
	First int
}

// rule is a condition that a row must not make false.
type rule struct {
	SQL, Reason string
	Columns     []string
}

const rulesSQL = `
select format('%I is not null', attname),
	format('column %s: the value is null or absent, and the column is NOT NULL', attname), array[attname::text]
from pg_attribute where attrelid = $1::oid and attnum > 0 and attnotnull
union all
select pg_get_expr(conbin, conrelid),
	format('column %s: the row violates check constraint "%s"', array_to_string(names, ', '), conname), names
from pg_constraint, lateral (select array(select attname::text from pg_attribute
	where attrelid = conrelid and attnum = any(conkey))) as c (names)
where conrelid = $1::oid and contype = 'c' and 0 < all(conkey)
union all
select (select coalesce(string_agg(coalesce(pg_get_partition_constraintdef(relid), 'true'), ' or '), 'false')
	from pg_partition_tree($1::oid) where isleaf),
	'no partition of the table takes the row',
	array(select attname::text from pg_partition_tree($1::oid) join pg_partitioned_table on partrelid = relid
		join pg_attribute on attrelid = relid and attnum > 0 and not attisdropped and (attnum = any(partattrs) or 0 = any(partattrs)))
from pg_class where oid = $1::oid and relkind = 'p'`

// PreviewRows gives the rows to the table's types, NOT NULL and CHECK constraints
// and partition bounds, in a read-only transaction. Foreign keys, other unique
// indexes, triggers and defaults act only on a real write, and are not tried.
func PreviewRows(ctx context.Context, db *sink.DB, table *catalog.Table, layout row.Layout, rows []row.Row) ([]Preview, error) {
	t := rowsql.Bind(table, layout)
	p := previewer{table: t, rows: rows, previews: make([]Preview, len(rows))}
	// One statement takes rows that leave the same columns to their defaults.
	alike := map[string][]int{}
	for i, r := range p.rows {
		pattern := fmt.Sprint(t.Given(r))
		alike[pattern] = append(alike[pattern], i)
	}
	return p.previews, db.ReadOnly(ctx, func(ctx context.Context, tx pgx.Tx) (err error) {
		p.conn = tx.Conn()
		if !t.BeforeTrigger { // which may mend a row
			rules, _ := tx.Query(ctx, rulesSQL, t.OID)
			if p.rules, err = pgx.CollectRows(rules, pgx.RowToStructByPos[rule]); err != nil {
				return err
			}
		}
		if _, err := tx.Exec(ctx, rowsql.SaveSQL); err != nil {
			return err
		}
		bisection := rowsql.Bisection{Conn: p.conn, Try: p.evaluate, Blames: t.BlamesRow, Refused: p.refuse}
		for _, positions := range alike {
			if err := bisection.Run(ctx, positions); err != nil {
				return err
			}
		}
		return p.findFirsts(ctx)
	})
}

type previewer struct {
	table    *rowsql.Binding
	conn     *pgx.Conn
	rules    []rule
	rows     []row.Row
	previews []Preview
}

// refuse takes a row with a value that its column's type refuses.
func (p *previewer) refuse(ctx context.Context, position int, cause error) error {
	pgErr, _ := errors.AsType[*pgconn.PgError](cause)
	column, own, err := p.table.FirstBadValue(ctx, p.conn, p.rows[position])
	p.previews[position].Rejection = pgErr.Message
	if column != "" {
		p.previews[position].Rejection = "column " + column + ": " + own.Message
	}
	return err
}

func (p *previewer) evaluate(ctx context.Context, positions []int) error {
	t := p.table
	set := rowsql.Set{Rows: slice.Pick(p.rows, positions), Sent: t.Given(p.rows[positions[0]])}
	var stored, shown []string
	for i, c := range t.Planned {
		value := "input." + pg.Quote(c.Name)
		switch {
		case !set.Sent[i]:
			value = "null"
		case c.Declared != c.Base: // unlike a cast, json_to_record enforces a length instead of cutting to it
			value = fmt.Sprintf("(select v from json_to_record(json_build_object('v', %s)) as (v %s))", value, c.Declared)
		}
		stored, shown = append(stored, value+" as "+pg.Quote(c.Name)), append(shown, pg.Quote(c.Name)+"::text")
	}
	broken, names := []string{"null::text"}, t.Names(set.Sent)
	for _, r := range p.rules {
		if !slices.ContainsFunc(r.Columns, func(name string) bool { return !slices.Contains(names, name) }) {
			broken = append(broken, fmt.Sprintf("case when (%s) is false then %s end", r.SQL, pg.Literal(r.Reason)))
		}
	}
	in := t.Input(set)
	result := in.Run(ctx, p.conn, fmt.Sprintf("select %s, coalesce(%s), %s from (select %[1]s, %[4]s from %s) as stored",
		rowsql.Ordinal, strings.Join(broken, ", "), strings.Join(shown, ", "), strings.Join(stored, ", "), in.SQL))
	if result.Err != nil {
		return result.Err
	}
	for _, values := range result.Rows {
		preview := Preview{Rejection: string(values[1]), Values: slice.Map(values[2:], textOrNil)}
		p.previews[positions[rowsql.ReadOrdinal(values[0])]] = preview
	}
	return nil
}

func textOrNil(value []byte) *string {
	if value == nil {
		return nil
	}
	return new(string(value))
}

// findFirsts compares keys as the table does.
func (p *previewer) findFirsts(ctx context.Context) error {
	accepted := slices.DeleteFunc(slice.Indexes(len(p.rows)), func(i int) bool { return p.previews[i].Rejection != "" })
	if len(accepted) == 0 {
		return nil
	}
	t := p.table
	in := t.Input(rowsql.Leading(slice.Pick(p.rows, accepted), t.Layout.KeyColumns))
	result := in.Run(ctx, p.conn, fmt.Sprintf("select %s, min(%[1]s) over (partition by %s) from %s", rowsql.Ordinal, t.Key.SQL(), in.SQL))
	for _, values := range result.Rows {
		p.previews[accepted[rowsql.ReadOrdinal(values[0])]].First = accepted[rowsql.ReadOrdinal(values[1])]
	}
	return result.Err
}
