package sink_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"oncesink/sink"
	"oncesink/sink/internal/slice"
	"oncesink/test/testservers"
)

const (
	lastByKey    = "table: t, keep: last, key: [id], columns: {id: key}"
	lastDebezium = "table: t, keep: last, envelope: debezium"
)

func statusNames(result sink.Result) string {
	names := map[sink.Status]string{
		sink.Duplicate: "duplicate", sink.Inserted: "inserted", sink.Updated: "updated", sink.Deleted: "deleted",
		sink.Stale: "stale", sink.Rejected: "rejected", sink.Dropped: "dropped",
	}
	return strings.Join(slice.Map(result.Statuses, func(s sink.Status) string { return names[s] }), " ")
}

// startWrite writes in the background, through a writer of its own. The function that it returns waits, and checks the statuses.
func (f *fixture) startWrite(table *planned, records ...*kgo.Record) (wait func(want string)) {
	b, done := f.changes(table, records...), make(chan string, 1)
	go func() {
		result, err := f.db.NewWriter(table.Table, table.plan.Layout()).Write(f.t.Context(), b, nil)
		if err != nil {
			done <- err.Error()
			return
		}
		done <- statusNames(result)
	}()
	return func(want string) {
		f.t.Helper()
		if got := <-done; got != want {
			f.t.Errorf("got %s, want %s", got, want)
		}
	}
}

func (f *fixture) wantStatuses(table *planned, want string, records ...*kgo.Record) {
	f.t.Helper()
	f.startWrite(table, records...)(want)
}

// pauseInserts stops each write that inserts, right after the statement or at its commit, until resume is called.
func (f *fixture) pauseInserts(timing string) (resume func()) {
	f.exec(`create function pause() returns trigger language plpgsql as 'begin perform pg_advisory_xact_lock_shared(1); return null; end';
		create constraint trigger pause after insert on t deferrable initially ` + timing + ` for each row execute function pause();
		select pg_advisory_lock(1)`)
	return func() { f.exec("select pg_advisory_unlock(1)") }
}

func (f *fixture) awaitWaiting(writes int) {
	f.t.Helper()
	testservers.Eventually(f.t, "the writes to wait for locks", func() bool {
		return f.text(`select count(*) from pg_stat_activity
			where datname = current_database() and wait_event_type = 'Lock'`) == fmt.Sprint(writes)
	})
}

func debezium(offset int, op, after string) *kgo.Record {
	return keyed(offset, `{"id":1}`, fmt.Sprintf(`{"op":%q,"source":{},"after":%s}`, op, after))
}

func TestADeleteOfAKeyWithNoRowBeatsAnOlderInsertThatIsUnderWay(t *testing.T) {
	for _, timing := range []string{"immediate", "deferred"} {
		t.Run(timing, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, "create table t(id text primary key, v int, _oncesink bytea)")
			resume := f.pauseInserts(timing)
			table := f.table(lastByKey)
			f.wantStatuses(table, "duplicate", keyed(0, "other", ""))

			insert := f.startWrite(table, keyed(1, "a", `{"v":1}`))
			f.awaitWaiting(1)
			remove := f.startWrite(table, keyed(2, "a", ""))
			if timing == "immediate" {
				remove("duplicate")
				resume()
				insert("stale")
			} else {
				f.awaitWaiting(2)
				resume()
				insert("inserted")
				remove("deleted")
			}
			f.want("select id from t", "")
		})
	}
}

func TestAnUpdateWithAPlaceholderFindsTheRowThatReplacedTheOneItWaitedFor(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create table t(id int primary key, v int, body text, _oncesink bytea)")
	f.wantStatuses(f.table(lastDebezium), "inserted", debezium(0, "c", `{"id":1,"v":0,"body":"old"}`))
	resume := f.pauseInserts("deferred")
	table := f.table(lastDebezium)

	replace := f.startWrite(table, keyed(1, `{"id":1}`, ""), debezium(2, "c", `{"id":1,"v":2,"body":"new"}`))
	f.awaitWaiting(1)
	update := f.startWrite(table, debezium(3, "u", `{"id":1,"v":3,"body":"__debezium_unavailable_value"}`))
	f.awaitWaiting(2)
	resume()
	replace("deleted inserted")
	update("updated")
	f.want("select v, body from t", "(3,new)")
}

func TestWritersOfTheSameKeysInOppositeOrdersDoNotDeadlock(t *testing.T) {
	t.Parallel()
	// Postgres would end a deadlock, and the write would be tried again. This way it fails for its lock timeout.
	f := newFixture(t, `create table t(id int primary key, v int, w int, _oncesink bytea);
		do $$ begin execute format('alter database %I set deadlock_timeout = ''1min''', current_database()); end $$`)
	table := f.table(lastByKey)
	const keys, rounds = 300, 6
	offset := 0
	for round := range rounds {
		done := make(chan error, 2)
		var batches []*sink.Batch
		for writer := range 2 {
			ids := slice.Indexes(keys)
			if writer == 1 {
				slices.Reverse(ids)
			}
			batches = append(batches, f.changes(table, slice.Map(ids, func(id int) *kgo.Record {
				offset++
				return keyed(offset, fmt.Sprint(id), []string{``, `{"v":1}`, `{"w":1}`}[(id+writer+round)%3])
			})...))
		}
		for _, b := range batches {
			go func() {
				_, err := f.db.NewWriter(table.Table, table.plan.Layout()).Write(t.Context(), b, nil)
				done <- err
			}()
		}
		f.check(<-done)
		f.check(<-done)
		f.want(fmt.Sprintf("select count(*), bool_and((id + 1 + %d) %% 3 <> 0) from t", round), "(200,t)")
	}
}

func TestAFoldThatWouldBreakASecondUniqueIndexIsAppliedInOrder(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create table t(id int primary key, email text unique, _oncesink bytea); insert into t values (1, 'x'), (2, 'y')")
	f.wantStatuses(f.table(lastByKey), "updated updated updated rejected",
		keyed(0, "2", `{"email":"z"}`), keyed(1, "1", `{"email":"y"}`), keyed(2, "2", `{"email":"x"}`), keyed(3, "3", `{"email":"x"}`))
	f.want("select id, email from t", "(1,y) (2,x)")
}

func TestARefusedChangeThatALaterOneOverwritesLeavesNoTrace(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create table t(id text primary key, ver int, n int check (n >= 0), note text, _oncesink bytea)")
	table := f.table(lastByKey + ", version: [ver]")
	f.wantStatuses(table, "rejected inserted updated",
		keyed(0, "a", `{"ver":8,"n":-1}`), keyed(1, "a", `{"ver":5,"note":"not stale"}`), keyed(2, "a", `{"ver":9,"n":1}`))
	f.wantStatuses(table, "rejected duplicate", keyed(3, "b", `{"ver":8,"n":-1}`), keyed(4, "b", ""))
	f.wantStatuses(table, "inserted", keyed(5, "b", `{"ver":2,"n":2}`))
	f.want("select id, ver, n, note from t", `(a,9,1,"not stale") (b,2,2,)`)
}

func TestAReplayedTombstoneSparesARowThatAVersionMovedToAnotherPartition(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "create table t(id text primary key, ver int, _oncesink bytea)")
	table := f.table(lastByKey + ", version: [ver]")
	removal, first, second := keyed(0, "a", ""), keyed(1, "a", `{"ver":1}`), keyed(0, "a", `{"ver":2}`)
	removal.Partition, first.Partition = 1, 1
	removal.Timestamp, first.Timestamp = time.Unix(10, 0), time.Unix(10, 0)
	f.wantStatuses(table, "duplicate inserted updated", removal, first, second)
	f.wantStatuses(table, "stale stale duplicate", removal, first, second)
	f.want("select id, ver from t", "(a,2)")
}

func TestAKeyWhoseInsertATriggerDropsStaysWithoutARow(t *testing.T) {
	t.Parallel()
	f := newFixture(t, `create table t(id text primary key, v int, w int, _oncesink bytea);
		create function sift() returns trigger language plpgsql as 'begin return case when new.v > 0 then new end; end';
		create trigger sift before insert on t for each row execute function sift()`)
	table := f.table(lastByKey)
	f.wantStatuses(table, "inserted updated", keyed(0, "a", `{"v":1}`), keyed(1, "a", `{"v":0}`))
	f.wantStatuses(table, "dropped inserted", keyed(2, "b", `{"v":0,"w":1}`), keyed(3, "b", `{"v":2}`))
	f.wantStatuses(table, "deleted dropped", keyed(5, "a", ""), keyed(6, "a", `{"v":0}`))
	f.wantStatuses(table, "stale", keyed(0, "a", `{"v":1}`))
	f.want("select id, v, w from t", "(b,2,)")
}

func TestATruncateRemovesWhatIsBeforeItAndLeavesAFloor(t *testing.T) {
	for name, route := range map[string]string{"hard": lastDebezium, "soft": lastDebezium + ", soft_delete: gone"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, "create table t(id int primary key, gone boolean, _oncesink bytea); insert into t values (9)")
			table := f.table(route)
			create := func(offset, id int) *kgo.Record { return debezium(offset, "c", fmt.Sprintf(`{"id":%d}`, id)) }
			truncate := debezium(3, "t", "null")
			f.wantStatuses(table, "inserted inserted", create(0, 1), create(5, 5))
			f.wantStatuses(table, "inserted deleted inserted", create(2, 2), truncate, create(4, 4))
			f.wantStatuses(table, "stale stale stale", create(0, 1), create(1, 7), create(2, 2))
			f.wantStatuses(table, "stale duplicate", truncate, create(4, 4))
			f.want("select id from t where gone is not true", "(4) (5)")
			f.want("select count(*) from t", map[string]string{"hard": "(2)", "soft": "(5)"}[name])
		})
	}
}

func TestSpellingsOfOneKeyShareItsRowAndItsDelete(t *testing.T) {
	for column, spellings := range map[string][3]string{
		"citext":        {"Ann", "ANN", "ann"},
		"numeric":       {"1.50", "1.5", "1.500"},
		"numeric(6, 2)": {"1.50", "1.5", "1.500"},
		"char(4)":       {"a ", "a", "a  "},
	} {
		t.Run(column, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, "create extension citext; create table t(id "+column+" primary key, v int, w int, _oncesink bytea)")
			table := f.table(lastByKey)
			x, y, z := spellings[0], spellings[1], spellings[2]
			f.wantStatuses(table, "inserted updated updated", keyed(0, x, `{"v":1}`), keyed(1, y, `{"w":2}`), keyed(2, x, `{"v":3}`))
			f.want("select v, w from t", "(3,2)")
			f.wantStatuses(table, "deleted", keyed(4, z, ""))
			f.wantStatuses(table, "stale stale", keyed(1, y, `{"w":2}`), keyed(2, x, `{"v":3}`))
			f.wantStatuses(table, "inserted", keyed(5, x, `{"v":5}`))
			f.want("select v, w, (select count(*) from oncesink.deleted_keys) from t", "(5,,0)")
		})
	}
}

func TestKeepLastOnATableThatIsPartitionedByAPartOfItsKey(t *testing.T) {
	t.Parallel()
	f := newFixture(t, `create table t(id int, region text, v int, _oncesink bytea, primary key (id, region)) partition by list (region);
		create table eu partition of t for values in ('eu'); create table us partition of t for values in ('us')`)
	table := f.table("table: t, keep: last, delete_when: value.v == 0")
	change := func(offset int, region string, v int) *kgo.Record {
		return keyed(offset, "", fmt.Sprintf(`{"id":1,"region":%q,"v":%d}`, region, v))
	}
	f.wantStatuses(table, "inserted inserted", change(0, "eu", 1), change(1, "us", 1))
	f.wantStatuses(table, "updated deleted rejected", change(2, "eu", 2), change(3, "us", 0), change(4, "mars", 1))
	f.wantStatuses(table, "stale stale duplicate", change(0, "eu", 1), change(1, "us", 1), change(2, "eu", 2))
	f.want("select tableoid::regclass, v from t", "(eu,2)")
}
