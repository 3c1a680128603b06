package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/config"
	"oncesink/internal/row"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/fold"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// stamped returns the writes' rows, each with its position in its last cell.
func (m *merger) stamped(writes []fold.Write) []row.Row {
	return slice.Map(writes, func(w fold.Write) row.Row {
		r := m.batch.Changes[w.Index].Row
		copy(r[len(r)-row.PositionSize:], w.Stamp[:])
		return r
	})
}

// insert stores new rows, and returns the positions of the changes whose rows a trigger dropped.
// It has no conflict clause: a key that is there after all fails it.
func (m *merger) insert(ctx context.Context, writes []fold.Write) (dropped []int, _ error) {
	ins := m.inserter
	m.stamped(writes)
	positions := slice.Map(writes, func(w fold.Write) int { return w.Index })
	for _, run := range ins.runs(m.batch, positions, distinctKeys) {
		rows := m.batch.rows(run)
		if m.copies || len(rows) == 0 {
			if err := ins.copyRows(ctx, m.conn, rows); err != nil {
				return nil, err
			}
			continue
		}
		set, err := ins.complete(ctx, m.conn, rows)
		if err != nil {
			return nil, err
		}
		in := ins.Input(set)
		result := in.Run(ctx, m.conn, ins.InsertSQL(set, in))
		if result.Err != nil {
			return nil, result.Err
		}
		if !ins.BeforeTrigger {
			continue
		}
		missing, err := m.find(ctx, m.conn, m.keySearch(), rows, slice.Indexes(len(rows)))
		if err != nil {
			return nil, err
		}
		if int(result.CommandTag.RowsAffected()) > len(rows)-len(missing) {
			return nil, keyChanged(ins.Table, "keep: last")
		}
		dropped = append(dropped, slice.Pick(run, missing)...)
	}
	return dropped, nil
}

// update runs one statement for each set of columns that the writes set.
func (m *merger) update(ctx context.Context, writes []fold.Write) error {
	var groups [][]fold.Write
	byEffect, bySets := map[*row.Effect]int{}, map[string]int{}
	// Rows that leave a sequence's column to its default go apart from those that do not, or they would draw new numbers.
	numbered := m.Route.Absent == config.AbsentReset && slices.ContainsFunc(m.Planned, func(c catalog.Column) bool { return c.Sequence != "" && !c.Key })
	for _, w := range writes {
		at, known := byEffect[w.Effect]
		if !known || numbered {
			sets := fmt.Sprint(w.Sets)
			if numbered {
				sets += fmt.Sprint(m.Given(m.batch.Changes[w.Index].Row))
			}
			if at, known = bySets[sets]; !known {
				at, groups = len(groups), append(groups, nil)
			}
			byEffect[w.Effect], bySets[sets] = at, at
		}
		groups[at] = append(groups[at], w)
	}
	for _, group := range groups {
		if err := m.updateColumns(ctx, m.stamped(group), group[0].Sets); err != nil {
			return err
		}
	}
	return nil
}

func (m *merger) updateColumns(ctx context.Context, rows []row.Row, sets []bool) error {
	set, err := m.CompleteRows(ctx, m.conn, rows, nil)
	if err != nil {
		return err
	}
	var selected, assignments []string
	for i, c := range m.Planned {
		// Where keys that differ can be equal, the row takes the last record's spelling.
		assigned := sets[i] || c.Name == row.PositionColumn || c.Key && !m.Key.Exact
		value := pg.Quote(fmt.Sprint("oncesink value ", i))
		switch set.Sent[i] = set.Sent[i] && (assigned || c.Key); {
		case !assigned:
		case set.Sent[i]:
			selected = append(selected, pg.Quote(c.Name)+" as "+value)
			assignments = append(assignments, pg.Quote(c.Name)+" = wanted."+value)
		case c.Sequence == "": // a row keeps the number that it was given
			assignments = append(assignments, pg.Quote(c.Name)+" = default")
		}
	}
	in, own := m.Input(set), m.ownProbe()
	return m.byIndex(ctx, in, len(rows), fmt.Sprintf("update %s as stored set %s from (select %s, %s from %s) as wanted where %s",
		own.table, strings.Join(assignments, ", "), strings.Join(selected, ", "), rowsql.KeySelection(m.Key), in.SQL, own.condition))
}

// delete removes the rows that have the changes' keys.
func (m *merger) delete(ctx context.Context, positions []int) error {
	if len(positions) == 0 {
		return nil
	}
	in, own := m.Input(rowsql.Leading(m.batch.rows(positions), m.Layout.KeyColumns)), m.ownProbe()
	return m.byIndex(ctx, in, len(positions), fmt.Sprintf("delete from %s as stored using (select %s from %s) as wanted where %s",
		own.table, rowsql.KeySelection(m.Key), in.SQL, own.condition))
}

// byIndex runs a statement that joins an input to the table with one index probe a row.
// Left to itself, the planner reads a table of millions of rows whole for each batch.
//
// The rows are there and locked. To change fewer is a refusal, or the table would differ from its source in silence.
func (m *merger) byIndex(ctx context.Context, in rowsql.Input, rows int, sql string) error {
	const joinsSQL = "select set_config('enable_hashjoin', $1, true), set_config('enable_mergejoin', $1, true)"
	var batch pgconn.Batch
	batch.ExecParams(joinsSQL, [][]byte{[]byte("off")}, nil, nil, nil)
	in.Queue(&batch, sql)
	batch.ExecParams(joinsSQL, [][]byte{nil}, nil, nil, nil)
	results, err := m.conn.PgConn().ExecBatch(ctx, &batch).ReadAll()
	if err != nil || results[1].CommandTag.RowsAffected() >= int64(rows) {
		return err
	}
	return &pgconn.PgError{Severity: "ERROR", Code: pg.CodeIntegrityViolation, Message: "a trigger or a row-level policy kept the row as it was"}
}
