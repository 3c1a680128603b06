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
	"oncesink/sink/catalog"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
	"oncesink/sink/internal/slice"
)

// isolationChunk is how many rows go into one statement while bad rows are
// sought. Bisecting a whole batch would write its good rows several times over.
const isolationChunk = 256

// isolate is the plain write for a batch with bad rows. It goes in offset order
// and halves whatever Postgres rejects, so the result is that of writing the
// records one at a time.
func isolate(ins *inserter, b *Batch) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (written, error) {
		if _, err := conn.Exec(ctx, deferSQL+";"+rowsql.SaveSQL); err != nil {
			return written{}, err
		}
		s := isolation{table: ins, conn: conn, batch: b}
		bisection := rowsql.Bisection{Conn: conn, Try: s.insert, Blames: ins.MayBlameRow, Refused: s.reject}
		for chunk := range slices.Chunk(slice.Indexes(len(b.Changes)), isolationChunk) {
			if err := bisection.Run(ctx, chunk); err != nil {
				return written{}, err
			}
		}
		return s.written, nil
	}
}

// isolation is such a write under way. Its savepoint always stands after the last good row.
type isolation struct {
	table *inserter
	conn  *pgx.Conn
	batch *Batch
	written
	// works is set once the table has taken a row in this transaction.
	works bool
	// constraints are read at the first rejection: one may be newer than the table's description.
	constraints map[string][]string
}

const (
	deferSQL         = "set constraints all deferred"
	checkDeferredSQL = "set constraints all immediate"
)

// insert writes changes and checks their deferred constraints, which would otherwise fail the commit.
func (s *isolation) insert(ctx context.Context, positions []int) error {
	w, err := s.table.insert(ctx, s.conn, s.batch, positions, offsetOrder)
	if err != nil {
		return err
	}
	if _, err := s.conn.Exec(ctx, checkDeferredSQL+";"+deferSQL+";"+rowsql.KeepSQL); err != nil {
		return err
	}
	s.add(w)
	return nil
}

// reject makes a dead letter of a row that Postgres refused, unless its key is already stored.
func (s *isolation) reject(ctx context.Context, position int, cause error) error {
	change := s.batch.Changes[position]
	stored, err := s.table.stored.allStored(ctx, s.conn, []row.Row{change.Row})
	if s.table.BlamesRow(err) { // the key itself is the bad value
		stored, err = false, rowsql.RollBack(ctx, s.conn)
	}
	if stored || err != nil {
		return err
	}
	pgErr, _ := errors.AsType[*pgconn.PgError](cause)
	column, err := s.blamedColumn(ctx, change.Row, pgErr)
	if err != nil {
		return err
	}
	if pgErr.Code == pg.CodeUniqueViolation && pgErr.Where == "" {
		if err := s.table.refuseLaggingSequence(change.Row, s.constraints[pgErr.ConstraintName]); err != nil {
			return err
		}
	}
	if column == "" && !s.table.Rejects(cause) {
		works, err := s.tableWorks(ctx, change.Row)
		if err != nil {
			return err
		}
		if !works {
			pg.WithholdMessage(cause)
			return fmt.Errorf("table %s: it took none of the rows that were tried: %w", s.table.Name, cause)
		}
	}
	reason := pgErr.Message
	if column != "" {
		reason = "column " + column + ": " + reason
	}
	s.rejected = append(s.rejected, position)
	s.rejections = append(s.rejections, Rejection{Record: change.Record, Code: pgErr.Code, Column: column, Reason: reason})
	return nil
}

// blamedColumn names the columns behind an error, which Postgres mostly leaves unsaid.
func (s *isolation) blamedColumn(ctx context.Context, r row.Row, cause *pgconn.PgError) (_ string, err error) {
	t := s.table
	if s.constraints == nil {
		if s.constraints, err = catalog.ReadConstraints(ctx, s.conn, t.OID); err != nil {
			return "", err
		}
	}
	switch constrained := s.constraints[cause.ConstraintName]; {
	case pg.Classify(cause) != pg.Reject:
	case cause.ColumnName != "":
		return cause.ColumnName, nil
	case len(constrained) > 0 && cause.DataTypeName == "":
		return strings.Join(constrained, ", "), nil
	case cause.Code == pg.CodeCheckViolation && cause.Routine == "ExecFindPartition":
		return strings.Join(t.PartitionKey, ", "), nil
	case cause.Code == pg.CodeLimitExceeded && strings.HasPrefix(cause.Routine, "index_form_tuple"):
		return s.widestIndexed(r), nil
	}
	return t.FirstBadValue(ctx, s.conn, r)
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
