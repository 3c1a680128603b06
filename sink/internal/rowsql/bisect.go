package rowsql

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"oncesink/internal/row"
	"oncesink/sink/internal/pg"
)

// The savepoint is where a transaction returns to when Postgres refuses a row.
const (
	SaveSQL = "savepoint good"
	// ReleaseSQL drops the savepoint, and brings back an outer one.
	ReleaseSQL = "release good"
	// KeepSQL moves the savepoint past what has been written since.
	KeepSQL = "release good; savepoint good"
)

// RollBack returns to the savepoint.
func RollBack(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, "rollback to good")
	return err
}

// Bisection finds the rows that make a statement fail, by halving. The transaction must have the savepoint.
type Bisection struct {
	Conn *pgx.Conn
	// Try runs the statement for the rows at some positions. If it writes, it ends with KeepSQL.
	Try func(ctx context.Context, positions []int) error
	// Blames reports whether an error of Try may be a row's fault. Any other ends the search.
	Blames func(error) bool
	// Refused is called, after the rollback, for each row that fails by itself.
	Refused func(ctx context.Context, position int, cause error) error
}

// Run takes each of the positions to a Try that succeeds or to Refused, in their order.
func (b Bisection) Run(ctx context.Context, positions []int) error {
	if len(positions) == 0 {
		return nil
	}
	cause := b.Try(ctx, positions)
	if cause == nil || !b.Blames(cause) {
		return cause
	}
	if err := RollBack(ctx, b.Conn); err != nil {
		return err
	}
	if len(positions) == 1 {
		return b.Refused(ctx, positions[0], cause)
	}
	half := len(positions) / 2
	if err := b.Run(ctx, positions[:half]); err != nil {
		return err
	}
	return b.Run(ctx, positions[half:])
}

// BlamesRow reports whether a write's error may be the fault of one of its rows.
func (t *Binding) BlamesRow(err error) bool {
	takesText := slices.ContainsFunc(t.Layout.Columns, func(c row.Field) bool { return !c.Binary })
	return t.Rejects(err) || pg.Classify(err) == pg.Examine && takesText
}

// MayBlameRow is blamesRow for a write, which runs triggers and other code that may raise any error for a row.
func (t *Binding) MayBlameRow(err error) bool {
	return t.Rejects(err) || pg.Classify(err) == pg.Examine
}

// Rejects reports whether an error is certainly the fault of a row. A row-level
// policy judges rows as a check does, but to have no policy at all is a lost grant.
func (t *Binding) Rejects(err error) bool {
	pgErr, _ := errors.AsType[*pgconn.PgError](err)
	return pg.Classify(err) == pg.Reject ||
		t.RowSecurity && t.Admitted && pg.HasCode(err, pg.CodeNoPrivilege) && pgErr.Routine == pg.PolicyRoutine
}

// FirstBadValue gives each of the row's values to its column's type, and
// returns the first column to refuse one, with its error. It needs the savepoint.
func (t *Binding) FirstBadValue(ctx context.Context, conn *pgx.Conn, r row.Row) (string, *pgconn.PgError, error) {
	var probes pgconn.Batch
	var names []string
	for i, cell := range t.Cells(r) {
		if cell.IsDefault() {
			continue
		}
		var text []byte
		if !cell.IsNull() {
			text = t.Layout.Columns[i].AppendText([]byte{}, cell.Value())
		}
		c, value := t.Planned[i], "$1::text"
		if c.Declared != c.Base && (c.Type.OID == pgtype.JSONOID || c.Type.OID == pgtype.JSONBOID) {
			value += "::json" // or a domain's check would be given a JSON string
		}
		// Unlike a cast, json_to_record enforces a length instead of cutting to it.
		probes.ExecParams(fmt.Sprintf("select $1::text::%s is null, v is null from json_to_record(json_build_object('v', %s)) as (v %s)",
			c.Base, value, c.Declared), [][]byte{text}, nil, nil, nil)
		names = append(names, c.Name)
	}
	results, err := conn.PgConn().ExecBatch(ctx, &probes).ReadAll()
	if !t.BlamesRow(err) {
		return "", nil, err
	}
	results = slices.DeleteFunc(results, func(r *pgconn.Result) bool { return r.Err != nil })
	cause, _ := errors.AsType[*pgconn.PgError](err)
	return names[len(results)], cause, RollBack(ctx, conn)
}
