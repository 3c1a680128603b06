package sink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/internal/row"
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
)

// refusal is Postgres's error for one change.
type refusal struct {
	position int
	cause    *pgconn.PgError
	// badValue is the first column whose type refuses the change's value, if valuesTried is set and there is one.
	badValue    string
	valuesTried bool
}

// rejectUnlessStored takes a change that failed by itself. It is a duplicate if its key is stored.
func (s *isolation) rejectUnlessStored(ctx context.Context, position int, cause error) error {
	unstored, err := s.table.unstored(ctx, s.conn, s.batch, []int{position})
	if s.table.BlamesRow(err) { // the key itself is the bad value
		unstored, err = []int{position}, rowsql.RollBack(ctx, s.conn)
	}
	if len(unstored) == 0 || err != nil {
		return err
	}
	pgErr, _ := errors.AsType[*pgconn.PgError](cause)
	return s.rejectAll(ctx, []refusal{{position: position, cause: pgErr}})
}

// rejectAll makes dead letters of refusals, unless one of them turns out to be the table's fault.
func (s *isolation) rejectAll(ctx context.Context, refusals []refusal) (err error) {
	if s.constraints == nil && len(refusals) > 0 {
		if s.constraints, err = catalog.ReadConstraints(ctx, s.conn, s.table.OID); err != nil {
			return err
		}
	}
	for _, r := range refusals {
		if err := s.reject(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

func (s *isolation) reject(ctx context.Context, r refusal) error {
	t, change := s.table, s.batch.Changes[r.position]
	column, cause := s.namedColumns(change.Row, r.cause), r.cause
	if column == "" && r.valuesTried {
		column = r.badValue
	} else if column == "" {
		bad, own, err := t.FirstBadValue(ctx, s.conn, change.Row)
		if err != nil {
			return err
		}
		// Of several bad values, the statement may have met another first.
		column, cause = bad, cmp.Or(own, cause)
	}
	if cause.Code == pg.CodeUniqueViolation && !fromFunction(cause) {
		if err := t.refuseLaggingSequence(change.Row, s.constraints[cause.ConstraintName]); err != nil {
			return err
		}
	}
	if column == "" && !t.Rejects(cause) {
		works, err := s.tableWorks(ctx, change.Row)
		if err != nil {
			return err
		}
		if !works {
			pg.WithholdMessage(cause)
			return fmt.Errorf("table %s: it took none of the rows that were tried: %w", t.Name, cause)
		}
	}
	reason := cause.Message
	if column != "" {
		reason = "column " + column + ": " + reason
	}
	s.rejected = append(s.rejected, r.position)
	s.rejections = append(s.rejections, Rejection{
		Record: change.Record, Code: cause.Code, Column: column, Reason: reason, Cause: s.describe(cause),
	})
	return nil
}

// fromFunction reports whether an error comes from a trigger or another function, and not from the write's own statement.
func fromFunction(cause *pgconn.PgError) bool {
	return cause.Where != "" && !strings.HasPrefix(cause.Where, "COPY ")
}

// lacksPartition reports whether no partition took a row. It is the one check violation that names a table and no constraint.
func lacksPartition(cause *pgconn.PgError) bool {
	return cause.Code == pg.CodeCheckViolation && cause.ConstraintName == "" && cause.TableName != ""
}

// namedColumns returns the columns that an error's fields point to. Those about a value point to none.
func (s *isolation) namedColumns(r row.Row, cause *pgconn.PgError) string {
	switch constrained := s.constraints[cause.ConstraintName]; {
	case pg.Classify(cause) != pg.Reject:
	case cause.ColumnName != "":
		return cause.ColumnName
	case len(constrained) > 0 && cause.DataTypeName == "":
		return strings.Join(constrained, ", ")
	case lacksPartition(cause):
		return strings.Join(s.table.PartitionKey, ", ")
	case cause.Code == pg.CodeLimitExceeded && strings.HasPrefix(cause.Routine, "index_form_tuple"):
		return s.widestIndexed(r)
	}
	return ""
}

func (s *isolation) widestIndexed(r row.Row) (name string) {
	t, widest := s.table, 0
	for i, cell := range t.Cells(r) {
		for _, columns := range s.constraints {
			if len(cell) > widest && slices.Contains(columns, t.Planned[i].Name) {
				name, widest = t.Planned[i].Name, len(cell)
			}
		}
	}
	return name
}

// describe names an error's cause for the log. Postgres's message may quote the row, so it uses only the catalog's names.
func (s *isolation) describe(cause *pgconn.PgError) string {
	_, known := s.constraints[cause.ConstraintName]
	switch {
	case cause.Routine == pg.RaiseRoutine:
		return "a trigger or a function raised an error"
	case cause.Routine == pg.PolicyRoutine:
		return "a row-level policy refused the row"
	case cause.Code == pg.CodeNotNullViolation:
		return "a NOT NULL column has no value"
	case lacksPartition(cause):
		return "no partition takes the row"
	case cause.DataTypeName != "" || strings.HasPrefix(cause.Code, "22"):
		return "a value does not fit its column's type"
	case known && cause.Code == pg.CodeForeignKeyViolation:
		return "the foreign key " + cause.ConstraintName + " finds no row"
	case known:
		return "the row violates " + cause.ConstraintName
	}
	return "Postgres refused the row"
}
