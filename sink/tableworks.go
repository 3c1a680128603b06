package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"oncesink/internal/row"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// sampleRows bounds the batch's rows that are tried, so that a broken table costs each retry little.
const sampleRows = 64

// tableWorks reports whether the table takes some row other than the refused one. A trigger
// or an extension may raise any error, so only that tells a bad row from code that is broken for every row.
func (s *isolation) tableWorks(ctx context.Context, refused row.Row) (_ bool, err error) {
	if s.works = s.works || s.newRows() > 0; s.works {
		return true, nil
	}
	if s.works, err = s.takesStoredValues(ctx, refused); s.works || err != nil {
		return s.works, err
	}
	step := len(s.batch.Changes)/sampleRows + 1
	for i := len(s.batch.Changes) - 1; i >= 0 && !s.works; i -= step {
		var w written
		err := rolledBack(ctx, s.conn, func() (err error) {
			if w, err = s.table.insert(ctx, s.conn, s.batch, []int{i}, offsetOrder); err != nil {
				return err
			}
			_, err = s.conn.Exec(ctx, checkDeferredSQL)
			return err
		})
		if err != nil && !s.table.MayBlameRow(err) {
			return false, err
		}
		s.works = err == nil && w.newRows() > 0
	}
	return s.works, nil
}

// takesStoredValues tries the refused row's key with the values of a stored row, for a batch that may have no good row.
func (s *isolation) takesStoredValues(ctx context.Context, refused row.Row) (bool, error) {
	t := s.table
	var hasRows bool
	if err := s.conn.QueryRow(ctx, "select exists(select from "+t.Name+")").Scan(&hasRows); err != nil || !hasRows {
		return false, err
	}
	names := t.Names(t.Given(refused))
	values := slice.Map(names, func(name string) string {
		if slices.Contains(t.Key.Columns, name) {
			return "input." + pg.Quote(name)
		}
		return "stored." + pg.Quote(name)
	})
	in := t.Input(rowsql.Leading([]row.Row{refused}, t.Layout.KeyColumns))
	sql := fmt.Sprintf("%s select %s from %s, (select * from %s limit 1) as stored",
		t.InsertIntoSQL(names), strings.Join(values, ", "), in.SQL, t.Name)
	err := rolledBack(ctx, s.conn, func() error {
		if err := in.Run(ctx, s.conn, sql).Err; err != nil {
			return err
		}
		_, err := s.conn.Exec(ctx, checkDeferredSQL)
		return err
	})
	switch {
	case pg.HasCode(err, pg.CodeUniqueViolation):
		// The borrowed values met their own row in another unique index, after the BEFORE triggers and before any other.
		return !t.OtherTrigger, nil
	case t.MayBlameRow(err):
		return false, nil
	}
	return err == nil, err
}
