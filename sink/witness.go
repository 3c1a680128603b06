package sink

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"oncesink/internal/row"
)

// witnessTries bounds the batch's rows that are tried, so that a broken table costs each retry little.
const witnessTries = 64

// tableWorks reports whether the table takes some row other than the refused one. A trigger
// or an extension may raise any error, so only that tells a bad row from code that is broken for every row.
func (s *isolation) tableWorks(ctx context.Context, refused row.Row) (_ bool, err error) {
	if s.works = s.works || s.inserted > 0; s.works {
		return true, nil
	}
	if s.works, err = s.takesStoredValues(ctx, refused); s.works || err != nil {
		return s.works, err
	}
	step := len(s.entries)/witnessTries + 1
	for i := len(s.entries) - 1; i >= 0 && !s.works; i -= step {
		var w written
		err := rehearse(ctx, s.conn, func() (err error) {
			w, err = s.table.insert(ctx, s.conn, s.entries[i:i+1], offsetOrder, checkDeferredSQL)
			return err
		})
		if err != nil && !s.table.mayBlameRow(err) {
			return false, err
		}
		s.works = err == nil && w.inserted > 0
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
	names := t.names(t.given(refused))
	values := pluck(names, func(name string) string {
		if slices.Contains(t.key.columns, name) {
			return "input." + quote(name)
		}
		return "stored." + quote(name)
	})
	in := t.input(leading([]row.Row{refused}, t.Plan.KeyColumns))
	sql := fmt.Sprintf("%s select %s from %s, (select * from %s limit 1) as stored",
		t.insertIntoSQL(names), strings.Join(values, ", "), in.sql, t.Name)
	err := rehearse(ctx, s.conn, func() error {
		if err := in.run(ctx, s.conn, sql).Err; err != nil {
			return err
		}
		_, err := s.conn.Exec(ctx, checkDeferredSQL)
		return err
	})
	switch {
	case hasCode(err, codeUniqueViolation):
		// The borrowed values met their own row in another unique index, after the BEFORE triggers and before any other.
		return !t.relation.OtherTrigger, nil
	case t.mayBlameRow(err):
		return false, nil
	}
	return err == nil, err
}
