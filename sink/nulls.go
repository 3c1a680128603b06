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

// Filled says what a NullFiller did.
type Filled struct {
	// Rows counts the rows that were changed.
	Rows int
	// Refused are the records whose values Postgres did not take. No dead letter is stored for them.
	Refused []Rejection
}

// NullFiller fills columns of stored rows where they are NULL. It adds no row.
type NullFiller struct {
	db    *DB
	table *locator
}

// NewNullFiller returns a filler for rows of the layout, which was planned from the table's columns.
func (db *DB) NewNullFiller(table *catalog.Table, layout row.Layout) *NullFiller {
	return &NullFiller{db: db, table: newLocator(table, layout)}
}

// Fill gives the columns, where they are NULL, the values of the batch's
// changes, which are sorted and have one row each. Unless a value is refused,
// it advances the batch's checkpoints in the same transaction.
func (n *NullFiller) Fill(ctx context.Context, b *Batch, columns []string) (Filled, error) {
	t := n.table
	f := nullFill{table: t, batch: b}
	for i, c := range t.Planned {
		if slices.Contains(columns, c.Name) {
			f.columns = append(f.columns, i)
		}
	}
	var opening pgx.Batch
	queueGuard(&opening, t.Table, readLock) // a stronger LOCK takes more than a grant on columns
	// A deferred constraint would fail the commit, and with it the good rows.
	opening.Queue(checkDeferredSQL)
	opening.Queue(rowsql.SaveSQL)
	err := n.db.transact(ctx, &opening, func(ctx context.Context, conn *pgx.Conn) error {
		f.conn = conn
		bisection := rowsql.Bisection{Conn: conn, Try: f.update, Blames: t.MayBlameRow, Refused: f.refusedByPostgres}
		if err := bisection.Run(ctx, b.firsts(everyKey)); err != nil {
			return err
		}
		if len(f.Refused) > 0 || len(b.Advances) == 0 {
			return nil
		}
		var closing pgx.Batch
		queueAdvance(&closing, t.Table, b)
		return conn.SendBatch(ctx, &closing).Close()
	})
	return f.Filled, err
}

// nullFill is one Fill under way.
type nullFill struct {
	table *locator
	batch *Batch
	conn  *pgx.Conn
	// columns are positions in the layout.
	columns []int
	Filled
}

func (f *nullFill) refusedByPostgres(_ context.Context, position int, cause error) error {
	pgErr, _ := errors.AsType[*pgconn.PgError](cause)
	f.refuse(position, pgErr.Code, pgErr.Message)
	return nil
}

func (f *nullFill) refuse(position int, code, reason string) {
	f.Refused = append(f.Refused, Rejection{Record: f.batch.Changes[position].Record, Code: code, Reason: reason})
}

// update first locks the rows in key order, as every write takes its keys: an
// UPDATE alone would lock them in the order of its plan. It ends by looking for
// rows that are still NULL, since a trigger or a policy can drop an update with no error.
func (f *nullFill) update(ctx context.Context, positions []int) error {
	t := f.table
	set := rowsql.Leading(t.OnlyCompared(f.batch.rows(positions), f.columns), t.Layout.KeyColumns)
	set.Sent = append(set.Sent, make([]bool, len(t.Planned)-len(set.Sent))...)
	// The table's own names stay out of "wanted", since an index expression uses them unqualified.
	selected := append(slice.Map(slice.Indexes(len(t.Key.Parts)), rowsql.WantedKey), rowsql.Ordinal)
	var assignments, gaps []string
	for _, i := range f.columns {
		set.Sent[i] = true
		name, value := pg.Quote(t.Planned[i].Name), pg.Quote(fmt.Sprint("oncesink value ", i))
		selected = append(selected, name+" as "+value)
		assignments = append(assignments, fmt.Sprintf("%s = coalesce(stored.%[1]s, wanted.%s)", name, value))
		gaps = append(gaps, fmt.Sprintf("num_nulls(stored.%s) > num_nulls(wanted.%s)", name, value))
	}
	in, own := t.Input(set), t.ownProbe()
	wanted := fmt.Sprintf("(select %s from %s as keyed) as wanted", strings.Join(selected, ", "), t.WantedSQL(in))
	unfilled := fmt.Sprintf("%s and (%s)", own.condition, strings.Join(gaps, " or "))
	find := fmt.Sprintf("select wanted.%s from %s join %s as stored on %s order by 1", rowsql.Ordinal, wanted, own.table, unfilled)
	update := fmt.Sprintf("update %s as stored set %s from %s where %s returning wanted.%s",
		own.table, strings.Join(assignments, ", "), wanted, unfilled, rowsql.Ordinal)

	if locked := in.Run(ctx, f.conn, find+" for no key update of stored"); locked.Err != nil {
		return locked.Err
	}
	updated := in.Run(ctx, f.conn, update)
	if updated.Err != nil {
		return updated.Err
	}
	stillNull := in.Run(ctx, f.conn, find)
	if stillNull.Err != nil {
		return stillNull.Err
	}
	if _, err := f.conn.Exec(ctx, rowsql.KeepSQL); err != nil {
		return err
	}
	left := map[int]bool{}
	for _, values := range stillNull.Rows {
		if at := rowsql.ReadOrdinal(values[0]); !left[at] {
			left[at] = true
			f.refuse(positions[at], "", "a trigger or a row-level policy kept the column NULL")
		}
	}
	for _, values := range updated.Rows {
		if !left[rowsql.ReadOrdinal(values[0])] {
			f.Rows++
		}
	}
	return nil
}
