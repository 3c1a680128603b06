package e2e

import (
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

const postgresBehind = "Postgres is behind what was committed"

// wantRange waits for a log line about the offsets from, up to but not including to.
func wantRange(member *harness.Process, message string, from, to int) {
	member.WaitLog(message, fmt.Sprintf(`"from_offset":%d,"to_offset":%d}`, from, to))
}

// wantNoAlarm fails the test if the member took anything for a loss.
func wantNoAlarm(t *testing.T, member *harness.Process) {
	t.Helper()
	if lines := member.Lines("from_offset"); len(lines) > 0 {
		t.Errorf("false alarm: %s", lines)
	}
}

func TestADatabaseThatGoesBackInTimeRefills(t *testing.T) {
	t.Parallel()
	const rollBack = "delete from t where id >= 4; update oncesink.checkpoints set next_offset = 4"
	for name, loss := range map[string]struct {
		sql  string
		from int
	}{
		"checkpoint rolled back":       {rollBack, 4},
		"oncesink schema gone":         {"drop schema oncesink cascade; delete from t where id >= 4", 0},
		"table dropped and made again": {"drop table t; " + numberedTable, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := harness.New(t, harness.Options{SQL: numberedTable})
			env.Produce(numberedRecords(0, 10)...)
			member := env.Start()
			env.WaitCommitted()

			t.Log("under an idle member")
			env.Exec(loss.sql)
			wantRange(member, postgresBehind, loss.from, 10)
			waitRowCount(env, 10)
			env.WaitCommitted()

			t.Log("under a member that has more to write")
			env.Exec(loss.sql)
			env.Produce(numberedRecords(10, 12)...)
			waitRowCount(env, 12)
			member.Stop()

			t.Log("at the start, when Kafka's commits say that all is done")
			env.Exec(loss.sql)
			member = env.Start("--until-caught-up")
			member.Wait().WantStatus(0)
			wantNumberedRows(t, env, 12)
			wantRange(member, postgresBehind, loss.from, 12)
		})
	}
}

// postgresTool runs one of the programs that come with the server, such as pg_dump.
func postgresTool(t *testing.T, name string, args ...string) {
	t.Helper()
	initdb, err := testservers.SystemPostgres.Path(t.Context())
	mustPass(t, err)
	initdb, err = filepath.EvalSymlinks(initdb)
	mustPass(t, err)
	if out, err := exec.CommandContext(t.Context(), filepath.Join(filepath.Dir(initdb), name), args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
}

func TestARestoredDumpRefillsFromItsOwnCheckpoint(t *testing.T) {
	t.Parallel()
	server := testservers.NewPostgres(t, testservers.PostgresOptions{}) // of the same release as its tools
	env := harness.New(t, harness.Options{SQL: numberedTable, DatabaseURL: server.URL})
	env.Produce(numberedRecords(0, 4)...)
	member := env.Serve()
	env.WaitCommitted()
	dump := filepath.Join(t.TempDir(), "dump")
	postgresTool(t, "pg_dump", "--format=custom", "--file="+dump, server.URL)
	env.Produce(numberedRecords(4, 10)...)
	env.WaitCommitted()

	// The restored table has another oid, and must not be taken for a new one.
	postgresTool(t, "pg_restore", "--clean", "--single-transaction", "--dbname="+server.URL, dump)
	wantRange(member.Process, postgresBehind, 4, 10)
	waitRowCount(env, 10)
	wantNumberedRows(t, env, 10)
	member.WaitMetric(1, "oncesink_rewinds_total", `cause="postgres"`)
}

func TestAPromotedReplicaThatLaggedRefills(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"under an idle member", "at the start"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			primary := testservers.NewPostgres(t, testservers.PostgresOptions{})
			mustPass(t, primary.Exec(t.Context(), numberedTable))
			replica := testservers.Own(t, testservers.StartReplica, primary)
			env := harness.New(t, harness.Options{DatabaseURL: replica.URL})
			both, err := url.Parse(primary.URL)
			mustPass(t, err)
			env.Set("postgres.url", strings.Replace(primary.URL, both.Host, primary.Addr+","+replica.Addr, 1))

			env.Produce(numberedRecords(0, 4)...)
			member := env.Start()
			env.WaitCommitted()
			mustPass(t, replica.CatchUp(t.Context()))
			replica.Lag()
			env.Produce(numberedRecords(4, 10)...)
			env.WaitCommitted()
			wantNumberedRows(t, env, 4)

			if when == "at the start" {
				member.Stop()
			}
			mustPass(t, primary.Kill())
			mustPass(t, replica.Promote(t.Context()))
			if when == "at the start" {
				member = env.Start("--until-caught-up")
				member.Wait().WantStatus(0)
			} else {
				waitRowCount(env, 10)
			}
			wantNumberedRows(t, env, 10)
			wantRange(member, postgresBehind, 4, 10)
		})
	}
}

func TestATableAddedToATopicFillsFromTheOrigin(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable + "; create table added(id int primary key)"})
	env.Produce(numberedRecords(0, 3)...)
	env.Load()
	env.AddRoute(env.Topic, "added")
	env.Load()
	env.WantRows("select id from added order by id", "0", "1", "2")
	wantNumberedRows(t, env, 3)
}

func TestOffsetsAreNeverCommittedAheadOfPostgres(t *testing.T) {
	t.Parallel()
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Set("batch.max_records", 5)
	env.Produce(numberedRecords(0, 500)...)
	release := env.Hold("insert into t values (400, 'in the way')")
	member := env.Start()
	// The commit is read first, so the rows can only have grown since.
	reaches := func(offset int64) func() bool {
		return func() bool {
			committed := env.Committed(env.Topic, 0)
			if rows := env.Int("select count(*) from t"); committed > int64(rows) {
				t.Fatalf("offset %d is committed, with %d rows stored", committed, rows)
			}
			return committed >= offset
		}
	}
	testservers.Eventually(t, "commits up to the batch that is stuck", reaches(396))
	env.WaitBlocked()
	member.Kill()
	reaches(0)()
	release()
	member = env.Start()
	testservers.Eventually(t, "the last commit", reaches(500))
	wantNumberedRows(t, env, 500)
	wantNoAlarm(t, member)
}
