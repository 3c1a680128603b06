package harness

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"oncesink/test/testservers"
)

// Exec runs SQL; without arguments, it may hold several statements.
func (e *Env) Exec(sql string, args ...any) {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), patience)
	defer cancel()
	_, err := e.DB.Exec(ctx, sql, args...)
	e.must(err)
}

// Rows returns a query's rows as Postgres prints them: "a|1|NULL".
func (e *Env) Rows(sql string, args ...any) []string {
	e.t.Helper()
	lines, err := e.rows(sql, args...)
	e.must(err)
	return lines
}

func (e *Env) rows(sql string, args ...any) ([]string, error) {
	ctx, cancel := context.WithTimeout(e.t.Context(), patience)
	defer cancel()
	rows, _ := e.DB.Query(ctx, sql, append([]any{pgx.QueryExecModeSimpleProtocol}, args...)...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (string, error) {
		var cells []string
		for _, cell := range row.RawValues() {
			if cell == nil {
				cell = []byte("NULL")
			}
			cells = append(cells, string(cell))
		}
		return strings.Join(cells, "|"), nil
	})
}

// Int returns a query's one integer.
func (e *Env) Int(sql string, args ...any) (n int) {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), patience)
	defer cancel()
	e.must(e.DB.QueryRow(ctx, sql, args...).Scan(&n))
	return n
}

// WantRows fails the test unless the query returns these rows, in this order.
func (e *Env) WantRows(sql string, want ...string) {
	e.t.Helper()
	if got := e.Rows(sql); !slices.Equal(got, want) {
		e.t.Fatalf("%s\n got %q\nwant %q", sql, got, want)
	}
}

// WaitRows waits until the query succeeds and returns these rows, in this order.
func (e *Env) WaitRows(sql string, want ...string) {
	e.t.Helper()
	var got []string
	var err error
	done := false
	defer func() {
		if !done {
			e.t.Logf("last got %q, error %v; want %q", got, err, want)
		}
	}()
	testservers.Eventually(e.t, "the rows of: "+sql, func() bool {
		got, err = e.rows(sql)
		done = err == nil && slices.Equal(got, want)
		return done
	})
}

// Hold runs SQL in a transaction that stays open, with its locks, until release
// is called or the test ends. It is then rolled back.
func (e *Env) Hold(sql string) (release func()) {
	e.t.Helper()
	conn, err := pgx.Connect(e.t.Context(), e.DatabaseURL)
	e.must(err)
	release = func() { _ = conn.Close(context.Background()) }
	e.t.Cleanup(release)
	_, err = conn.Exec(e.t.Context(), "begin; "+sql)
	e.must(err)
	return release
}

// WaitBlocked waits until a session of the database waits for a lock.
func (e *Env) WaitBlocked() {
	e.t.Helper()
	e.WaitRows("select count(*) > 0 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'", "t")
}

// DeadLetter is a row of oncesink.dead_letters.
type DeadLetter struct {
	Route, Table, Topic  string
	Partition            int
	Offset               int64
	Key, Value           []byte
	Code, Column, Reason string
}

// DeadLetters returns every dead letter, in the order of the log.
func (e *Env) DeadLetters() []DeadLetter {
	e.t.Helper()
	rows, _ := e.DB.Query(e.t.Context(), `
		select route, table_name, topic, kafka_partition, kafka_offset, key, value, code, column_name, reason
		from oncesink.dead_letters order by topic, kafka_partition, kafka_offset, route`)
	letters, err := pgx.CollectRows(rows, pgx.RowToStructByPos[DeadLetter])
	e.must(err)
	return letters
}
