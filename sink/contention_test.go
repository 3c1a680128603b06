package sink_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"oncesink/test/testservers"
)

func TestAWriteInOffsetOrderGivesWayAndWaitsForItsTurn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create table t(id int primary key, v int check (v >= 0))")
	table := f.table("table: t")
	f.put(table, `{"id":0,"v":-1}`) // the next write starts in offset order

	// Another member's write, in key order, has come as far as key 1.
	other, err := pgx.Connect(t.Context(), f.url)
	f.check(err)
	defer other.Close(t.Context())
	_, err = other.Exec(t.Context(), `begin; select pg_advisory_xact_lock_shared(hashtextextended('oncesink table `+table.Name+`', 0));
		insert into t values (1, 0)`)
	f.check(err)

	b, done := f.batch(table, 1, `{"id":2,"v":2}`, `{"id":1,"v":1}`, `{"id":3,"v":3}`), make(chan error, 1)
	go func() {
		_, err := table.Write(t.Context(), b, nil)
		done <- err
	}()
	testservers.Eventually(t, "the write to keep its place in line past the usual lock timeout", func() bool {
		return len(done) > 0 || f.text(`select count(*) from pg_stat_activity
			where datname = current_database() and wait_event = 'advisory' and query_start < now() - interval '5.5s'`) == "1"
	})
	_, err = other.Exec(t.Context(), "insert into t values (2, 0); commit")
	f.check(err)
	f.check(<-done)
	f.want("select * from t order by id", "(1,0) (2,0) (3,3)")
}
