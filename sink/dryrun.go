package sink

import (
	"context"
	_ "embed"
	"fmt"
	"strings"
	"text/template"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/internal/row"
	"oncesink/sink/internal/pg"
	"oncesink/sink/internal/rowsql"
)

// A dry run asks Postgres what it would say to each of many rows, in one round trip. The real INSERT does the judging,
// so every kind of constraint and trigger is covered, in Postgres's own order and with its own codes and messages.

//go:embed dryrun.sql
var dryRunSource string

var dryRunTemplate = template.Must(template.New("dry run").Parse(dryRunSource))

// dryRunScript fills in dryrun.sql.
type dryRunScript struct {
	Rows      int
	Columns   []dryRunColumn
	InsertSQL string
	Marker    string
	// MayDrop is set where a row that raised no error need not be stored.
	MayDrop bool
	// StoredSQL asks whether the row's key is stored. It is set where the keys of the earlier rows do not tell.
	StoredSQL string
}

type dryRunColumn struct {
	// Name is a literal. Array is the variable with the column's cells, and Value the present row's.
	Name, Array, ArrayType, Value string
	// Checked is set where the type, which is Declared, can refuse a value.
	Checked  bool
	Declared string
}

// ownStatement marks the script's statements, so that an error's context tells them from a trigger's.
const ownStatement = "/* oncesink dry run */"

// verdict is what a dry run made of a row.
type verdict struct {
	outcome dryOutcome
	// refusal is set for a row that was refused.
	refusal
}

type dryOutcome string

const (
	dryInserted dryOutcome = "inserted"
	// dryPassed rows raised no error and were not inserted: they met a stored key, or a trigger dropped them.
	dryPassed dryOutcome = "passed"
	// dryDuplicate rows have the key of an earlier row that was inserted.
	dryDuplicate dryOutcome = "duplicate"
	dryRefused   dryOutcome = "refused"
)

// mayChangeKeys reports whether a row may be stored under another key than its own. A ledger refuses such a trigger.
func (ins *inserter) mayChangeKeys() bool { return ins.BeforeTrigger && ins.ledger == nil }

// dryRun returns a verdict for each of the complete rows, as if they were written one at a time, and leaves nothing written.
// On a ledger route none of their keys may be stored.
func (ins *inserter) dryRun(ctx context.Context, conn *pgx.Conn, set rowsql.Set) (verdicts []verdict, err error) {
	t, set := ins.Unparsed(set)
	var script strings.Builder
	if err := dryRunTemplate.Execute(&script, ins.dryRunScript(t.Layout, set)); err != nil {
		return nil, err
	}
	// DO takes no parameters and returns no rows, so both go by cursors, which end with the rollback.
	in := t.Input(set)
	declare := fmt.Sprintf(`declare "oncesink rows" cursor for select %s,
		array(select min(%s) over (partition by %s) + 1 from %s order by %[2]s)`, in.Parameters(), rowsql.Ordinal, ins.Key.SQL(), in.KeySQL)
	err = rolledBack(ctx, conn, func() error {
		if err := in.Run(ctx, conn, declare).Err; err != nil {
			return err
		}
		if _, err := conn.Exec(ctx, "do "+pg.Literal(script.String())); err != nil {
			return err
		}
		result := conn.PgConn().ExecParams(ctx, `fetch all from "oncesink verdicts"`, nil, nil, nil, nil)
		for result.NextRow() {
			verdicts = append(verdicts, readVerdict(result.Values()))
		}
		_, err := result.Close()
		return err
	})
	return verdicts, err
}

func (ins *inserter) dryRunScript(layout row.Layout, set rowsql.Set) dryRunScript {
	script := dryRunScript{Rows: len(set.Rows), Marker: ownStatement, MayDrop: ins.BeforeTrigger}
	var values, key []string
	for i, c := range ins.Planned {
		if !set.Sent[i] {
			continue
		}
		column := dryRunColumn{
			Name: pg.Literal(c.Name), Array: fmt.Sprint("cells_", i), ArrayType: c.Base + "[]",
			Value:   fmt.Sprintf("dry_run.cells_%d[dry_run.n]", i),
			Checked: c.Declared != c.Base, Declared: c.Declared,
		}
		if !layout.Columns[i].Binary {
			column.ArrayType, column.Value, column.Checked = "text[]", column.Value+"::"+c.Base, true
		}
		script.Columns, values = append(script.Columns, column), append(values, column.Value)
		if c.Key {
			key = append(key, column.Value+" as "+pg.Quote(c.Name))
		}
	}
	into := strings.TrimPrefix(ins.InsertIntoSQL(ins.Names(set.Sent)), "insert ")
	script.InsertSQL = fmt.Sprintf("insert %s %s values (%s)", ownStatement, into, strings.Join(values, ", "))
	if ins.ledger == nil {
		script.InsertSQL += " on conflict (" + ins.Key.SQL() + ") do nothing"
	}
	if ins.mayChangeKeys() {
		own := ins.stored.ownProbe()
		script.StoredSQL = fmt.Sprintf(`exists(select from (select %s from (select %s) as input) as wanted
			where exists(select from %s as stored where %s offset 0))`,
			rowsql.KeySelection(ins.Key), strings.Join(key, ", "), own.table, own.condition)
	}
	return script
}

// readVerdict rebuilds the error that the client would have had, as far as PL/pgSQL gives its fields.
func readVerdict(values [][]byte) verdict {
	v := verdict{outcome: dryOutcome(values[0])}
	if v.outcome != dryRefused {
		return v
	}
	v.badValue, v.valuesTried = string(values[3]), true
	v.cause = &pgconn.PgError{
		Severity: "ERROR", Code: string(values[1]), Message: string(values[2]),
		ColumnName: string(values[4]), ConstraintName: string(values[5]), DataTypeName: string(values[6]), TableName: string(values[7]),
	}
	// The frame is the innermost line of the error's context. Only its keywords are the same in every language.
	frame := string(values[8])
	if !strings.Contains(frame, ownStatement) && !strings.Contains(frame, "inline_code_block") {
		v.cause.Where = frame
	}
	switch {
	case strings.HasSuffix(v.cause.Where, "RAISE"):
		v.cause.Routine = pg.RaiseRoutine
	case v.cause.Code == pg.CodeNoPrivilege && strings.HasPrefix(v.cause.Message, "new row violates row-level security policy"):
		v.cause.Routine = pg.PolicyRoutine
	}
	return v
}

// conclusive reports whether a dry run's error is known to be a row's fault. The fields
// that PL/pgSQL withholds decide about the others, which only a real statement shows.
func (ins *inserter) conclusive(r refusal) bool {
	switch {
	case r.cause.Routine == pg.RaiseRoutine:
		return ins.MayBlameRow(r.cause)
	case r.badValue != "" && r.cause.Where == "":
		return ins.BlamesRow(r.cause)
	}
	return ins.Rejects(r.cause) && r.cause.Code != pg.CodeLimitExceeded
}
