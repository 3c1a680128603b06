package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/internal/mapping"
	"oncesink/internal/row"
)

// isolationChunk is how many rows go into one statement while bad rows are
// sought. Bisecting a whole batch would write its good rows several times over.
const isolationChunk = 256

// blamesRow reports whether a write's error may be the fault of one of its rows.
func (t *Table) blamesRow(err error) bool {
	takesText := slices.ContainsFunc(t.Plan.Columns, func(c mapping.Planned) bool { return !c.Binary })
	return t.rejects(err) || classify(err) == examine && takesText
}

// mayBlameRow is blamesRow for a write, which runs triggers and other code that may raise any error for a row.
func (t *Table) mayBlameRow(err error) bool { return t.rejects(err) || classify(err) == examine }

// rejects reports whether an error is certainly the fault of a row. A row-level
// policy judges rows as a check does, but to have no policy at all is a lost grant.
func (t *Table) rejects(err error) bool {
	pgErr, _ := errors.AsType[*pgconn.PgError](err)
	return classify(err) == reject ||
		t.relation.RowSecurity && t.relation.Admitted && hasCode(err, codeNoPrivilege) && pgErr.Routine == "ExecWithCheckOptions"
}

// isolate is the plain write for a batch with bad rows. It goes in offset order
// and halves whatever Postgres rejects, so the result is that of writing the
// records one at a time.
func (t *Table) isolate(b *Batch) writeFunc {
	return func(ctx context.Context, conn *pgx.Conn) (written, error) {
		search := isolation{table: t, conn: conn, entries: b.Entries}
		for chunk := range slices.Chunk(b.Entries, isolationChunk) {
			if err := search.bisect(ctx, chunk); err != nil {
				return written{}, err
			}
		}
		return search.written, nil
	}
}

type isolation struct {
	table *Table
	conn  *pgx.Conn
	// entries are those of the whole batch.
	entries []Entry
	written
	// works is set once the table has taken a row in this transaction.
	works bool
	// saved is set once the savepoint exists. It always stands after the last good row.
	saved bool
	// constraints are read at the first rejection: one may be newer than the table's description.
	constraints map[string][]string
}

func (s *isolation) bisect(ctx context.Context, entries []Entry) error {
	err := s.insert(ctx, entries)
	if err == nil || !s.table.mayBlameRow(err) {
		return err
	}
	if err := s.rollBack(ctx); err != nil {
		return err
	}
	if len(entries) == 1 {
		return s.reject(ctx, entries[0], err)
	}
	if err := s.bisect(ctx, entries[:len(entries)/2]); err != nil {
		return err
	}
	return s.bisect(ctx, entries[len(entries)/2:])
}

const checkDeferredSQL = "set constraints all immediate"

// insert writes the entries and checks their deferred constraints, which would otherwise fail the commit.
func (s *isolation) insert(ctx context.Context, entries []Entry) error {
	if !s.saved {
		if _, err := s.conn.Exec(ctx, "set constraints all deferred; savepoint good"); err != nil {
			return err
		}
		s.saved = true
	}
	w, err := s.table.insert(ctx, s.conn, entries, offsetOrder,
		checkDeferredSQL, "release good", "set constraints all deferred", "savepoint good")
	if err == nil {
		s.add(w)
	}
	return err
}

func (s *isolation) rollBack(ctx context.Context) error {
	_, err := s.conn.Exec(ctx, "rollback to good")
	return err
}

// reject makes a dead letter of a row that Postgres refused, unless its key is already stored.
func (s *isolation) reject(ctx context.Context, entry Entry, cause error) error {
	stored, err := s.table.allStored(ctx, s.conn, []row.Row{entry.Row})
	if s.table.blamesRow(err) { // the key itself is the bad value
		stored, err = false, s.rollBack(ctx)
	}
	if stored || err != nil {
		return err
	}
	pgErr, _ := errors.AsType[*pgconn.PgError](cause)
	column, err := s.blamedColumn(ctx, entry.Row, pgErr)
	if err != nil {
		return err
	}
	if pgErr.Code == codeUniqueViolation && pgErr.Where == "" {
		if err := s.table.refuseLaggingSequence(entry.Row, s.constraints[pgErr.ConstraintName]); err != nil {
			return err
		}
	}
	if column == "" && !s.table.rejects(cause) {
		works, err := s.tableWorks(ctx, entry.Row)
		if err != nil {
			return err
		}
		if !works {
			withholdMessage(cause)
			return fmt.Errorf("table %s: it took none of the rows that were tried: %w", s.table.Name, cause)
		}
	}
	reason := pgErr.Message
	if column != "" {
		reason = "column " + column + ": " + reason
	}
	s.rejected = append(s.rejected, Rejection{Record: entry.Record, Code: pgErr.Code, Column: column, Reason: reason})
	return nil
}

// blamedColumn names the columns behind an error, which Postgres mostly leaves unsaid.
func (s *isolation) blamedColumn(ctx context.Context, r row.Row, cause *pgconn.PgError) (_ string, err error) {
	t := s.table
	if s.constraints == nil {
		if s.constraints, err = readConstraints(ctx, s.conn, t.relation.OID); err != nil {
			return "", err
		}
	}
	switch constrained := s.constraints[cause.ConstraintName]; {
	case classify(cause) != reject:
	case cause.ColumnName != "":
		return cause.ColumnName, nil
	case len(constrained) > 0 && cause.DataTypeName == "":
		return strings.Join(constrained, ", "), nil
	case cause.Code == codeCheckViolation && cause.Routine == "ExecFindPartition":
		return strings.Join(t.relation.PartitionKey, ", "), nil
	case cause.Code == codeLimitExceeded && strings.HasPrefix(cause.Routine, "index_form_tuple"):
		return s.widestIndexed(r), nil
	}
	return s.firstBadValue(ctx, r)
}

func (s *isolation) widestIndexed(r row.Row) (name string) {
	t, widest := s.table, 0
	for i, cell := range leading(nil, len(t.columns)).cells(r) {
		for _, columns := range s.constraints {
			if len(cell) > widest && slices.Contains(columns, t.columns[i].Name) {
				name, widest = t.columns[i].Name, len(cell)
			}
		}
	}
	return name
}

// firstBadValue gives each of the row's values to its column's type, and
// returns the first column to refuse one.
func (s *isolation) firstBadValue(ctx context.Context, one row.Row) (string, error) {
	t := s.table
	var probes pgconn.Batch
	var names []string
	for i, cell := range leading(nil, len(t.columns)).cells(one) {
		if cell.IsDefault() {
			continue
		}
		var text []byte
		if !cell.IsNull() {
			text = t.Plan.Columns[i].AppendText([]byte{}, cell.Value())
		}
		c, value := t.columns[i], "$1::text"
		if c.declared != c.base && (c.Type.OID == pgtype.JSONOID || c.Type.OID == pgtype.JSONBOID) {
			value += "::json" // or a domain's check would be given a JSON string
		}
		// Unlike a cast, json_to_record enforces a length instead of cutting to it.
		probes.ExecParams(fmt.Sprintf("select $1::text::%s is null, v is null from json_to_record(json_build_object('v', %s)) as (v %s)",
			c.base, value, c.declared), [][]byte{text}, nil, nil, nil)
		names = append(names, c.Name)
	}
	results, err := s.conn.PgConn().ExecBatch(ctx, &probes).ReadAll()
	if !t.blamesRow(err) {
		return "", err
	}
	results = slices.DeleteFunc(results, func(r *pgconn.Result) bool { return r.Err != nil })
	return names[len(results)], s.rollBack(ctx)
}

// readConstraints returns the columns of each constraint and index, by the name that errors give.
func readConstraints(ctx context.Context, conn *pgx.Conn, oid uint32) (map[string][]string, error) {
	rows, _ := conn.Query(ctx, treeSQL+`
		select name::text, array(select attname::text from pg_attribute where attrelid = relid and attnum = any(numbers) order by attnum)
		from (
			select conname, relid, conkey from tree join pg_constraint on conrelid = relid
			union all
			select relname, relid, `+indexColumnsSQL+` from tree join pg_index on indrelid = relid join pg_class c on c.oid = indexrelid
		) named (name, relid, numbers)`, oid)
	constraints := map[string][]string{}
	var name string
	var columns []string
	_, err := pgx.ForEachRow(rows, []any{&name, &columns}, func() error {
		constraints[name] = slices.Clone(columns)
		return nil
	})
	return constraints, err
}
