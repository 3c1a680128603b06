package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/internal/row"
)

// Preview is what Postgres would make of an entry.
type Preview struct {
	// Values runs parallel to the plan's columns. NULL and defaults are nil.
	Values []*string
	// Rejection is empty where nothing was found against the row.
	Rejection string
	// First is the position of the earliest acceptable entry with the same key.
	First int
}

// rule is a condition that a row must not make false.
type rule struct {
	SQL, Reason string
	Columns     []string
}

const rulesSQL = `
select format('%I is not null', attname), format('column %s: the value is null or absent, and the column is NOT NULL', attname), array[attname::text]
from pg_attribute where attrelid = $1::oid and attnum > 0 and attnotnull
union all
select pg_get_expr(conbin, conrelid), format('column %s: the row violates check constraint "%s"', array_to_string(names, ', '), conname), names
from pg_constraint, lateral (select array(select attname::text from pg_attribute where attrelid = conrelid and attnum = any(conkey))) as c (names)
where conrelid = $1::oid and contype = 'c' and 0 < all(conkey)
union all
select (select coalesce(string_agg(coalesce(pg_get_partition_constraintdef(relid), 'true'), ' or '), 'false') from pg_partition_tree($1::oid) where isleaf),
	'no partition of the table takes the row',
	array(select attname::text from pg_partition_tree($1::oid) join pg_partitioned_table on partrelid = relid
		join pg_attribute on attrelid = relid and attnum > 0 and not attisdropped and (attnum = any(partattrs) or 0 = any(partattrs)))
from pg_class where oid = $1::oid and relkind = 'p'`

// Preview gives the entries to the table's types, NOT NULL and CHECK constraints
// and partition bounds, in a read-only transaction. Foreign keys, other unique
// indexes, triggers and defaults act only on a real write, and are not tried.
func (t *Table) Preview(ctx context.Context, entries []Entry) ([]Preview, error) {
	p := previewer{table: t, rows: rowsOf(entries), previews: make([]Preview, len(entries))}
	// One statement takes rows that leave the same columns to their defaults.
	alike := map[string][]int{}
	for i, r := range p.rows {
		pattern := fmt.Sprint(t.given(r))
		alike[pattern] = append(alike[pattern], i)
	}
	return p.previews, t.db.reading(ctx, func(ctx context.Context, tx pgx.Tx) (err error) {
		p.conn = tx.Conn()
		if !t.relation.BeforeTrigger { // which may mend a row
			rows, _ := tx.Query(ctx, rulesSQL, t.relation.OID)
			if p.rules, err = pgx.CollectRows(rows, pgx.RowToStructByPos[rule]); err != nil {
				return err
			}
		}
		if _, err := tx.Exec(ctx, "savepoint good"); err != nil {
			return err
		}
		for _, positions := range alike {
			if err := p.bisect(ctx, positions); err != nil {
				return err
			}
		}
		return p.findFirsts(ctx)
	})
}

// given marks the columns that a row does not leave to their defaults.
func (t *Table) given(r row.Row) (given []bool) {
	for _, cell := range leading(nil, len(t.columns)).cells(r) {
		given = append(given, !cell.IsDefault())
	}
	return given
}

type previewer struct {
	table    *Table
	conn     *pgx.Conn
	rules    []rule
	rows     []row.Row
	previews []Preview
}

func (p *previewer) bisect(ctx context.Context, positions []int) error {
	err := p.evaluate(ctx, positions)
	if err == nil || !p.table.blamesRow(err) {
		return err
	}
	search := isolation{table: p.table, conn: p.conn}
	if err := search.rollBack(ctx); err != nil {
		return err
	}
	if half := len(positions) / 2; half > 0 {
		if err := p.bisect(ctx, positions[:half]); err != nil {
			return err
		}
		return p.bisect(ctx, positions[half:])
	}
	cause, _ := errors.AsType[*pgconn.PgError](err)
	column, err := search.firstBadValue(ctx, p.rows[positions[0]])
	if p.previews[positions[0]].Rejection = cause.Message; column != "" {
		p.previews[positions[0]].Rejection = "column " + column + ": " + cause.Message
	}
	return err
}

func (p *previewer) evaluate(ctx context.Context, positions []int) error {
	t := p.table
	set := rowSet{rows: pick(p.rows, positions), sent: t.given(p.rows[positions[0]])}
	var stored, shown []string
	for i, c := range t.columns {
		value := "input." + quote(c.Name)
		switch {
		case !set.sent[i]:
			value = "null"
		case c.declared != c.base: // unlike a cast, json_to_record enforces a length instead of cutting to it
			value = fmt.Sprintf("(select v from json_to_record(json_build_object('v', %s)) as (v %s))", value, c.declared)
		}
		stored, shown = append(stored, value+" as "+quote(c.Name)), append(shown, quote(c.Name)+"::text")
	}
	broken, names := []string{"null::text"}, t.names(set.sent)
	for _, r := range p.rules {
		if !slices.ContainsFunc(r.Columns, func(name string) bool { return !slices.Contains(names, name) }) {
			broken = append(broken, fmt.Sprintf("case when (%s) is false then %s end", r.SQL, literal(r.Reason)))
		}
	}
	in := t.input(set)
	result := in.run(ctx, p.conn, fmt.Sprintf("select %s, coalesce(%s), %s from (select %[1]s, %[4]s from %s) as stored",
		ordinal, strings.Join(broken, ", "), strings.Join(shown, ", "), strings.Join(stored, ", "), in.sql))
	if result.Err != nil {
		return result.Err
	}
	for _, values := range result.Rows {
		p.previews[positions[readOrdinal(values[0])]] = Preview{Rejection: string(values[1]), Values: pluck(values[2:], func(value []byte) *string {
			if value == nil {
				return nil
			}
			return new(string(value))
		})}
	}
	return nil
}

// findFirsts compares keys as the table does.
func (p *previewer) findFirsts(ctx context.Context) error {
	accepted := slices.DeleteFunc(allPositions(len(p.rows)), func(i int) bool { return p.previews[i].Rejection != "" })
	if len(accepted) == 0 {
		return nil
	}
	t := p.table
	in := t.input(leading(pick(p.rows, accepted), t.Plan.KeyColumns))
	result := in.run(ctx, p.conn, fmt.Sprintf("select %s, min(%[1]s) over (partition by %s) from %s", ordinal, t.key.sql(), in.sql))
	for _, values := range result.Rows {
		p.previews[accepted[readOrdinal(values[0])]].First = accepted[readOrdinal(values[1])]
	}
	return result.Err
}
