package e2e

import (
	"strings"
	"testing"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// holdsMarks reports whether a Redis of the test's own holds any marks.
func holdsMarks(t *testing.T, redis *testservers.Redis) bool {
	keys, err := redis.Client.Keys(t.Context(), "*:current").Result()
	return err == nil && len(keys) > 0
}

func TestKillBetweenMarkAndWriteLosesNothing(t *testing.T) {
	t.Parallel()
	redis := testservers.NewRedis(t, testservers.RedisOptions{})
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Set("redis.url", redis.URL)
	env.Set("redis.timeout", "30s")
	env.Produce(numberedRecords(0, 100)...)
	release := env.Hold("lock table t in share mode")
	member := env.Start()
	env.WaitBlocked()
	member.Kill()
	release()
	if !holdsMarks(t, redis) {
		t.Fatal("the batch was not marked")
	}
	wantNumberedRows(t, env, 0)

	env.Load()
	wantNumberedRows(t, env, 100)
}

func TestRowsRemovedBehindAWarmRedisComeBackWhenSentAgain(t *testing.T) {
	t.Parallel()
	for name, sql := range map[string]string{"deleted": "delete from t where id % 10 = 0", "truncated": "truncate t"} {
		t.Run(name, func(t *testing.T) {
			env := harness.New(t, harness.Options{SQL: numberedTable})
			env.Set("redis.timeout", "30s")
			member := env.Start()
			env.Produce(numberedRecords(0, 100)...)
			env.WaitCommitted()
			env.Exec(sql)
			env.Produce(numberedRecords(0, 110)...)
			env.WaitCommitted()
			member.Stop()
			wantNumberedRows(t, env, 110)
		})
	}
}

func TestARedisOutageIsLoggedOnceAndEndsByItself(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		breakIt func(*testservers.Proxy)
		atStart bool
	}{
		"down at the start": {(*testservers.Proxy).Refuse, true},
		"down":              {(*testservers.Proxy).Refuse, false},
		"frozen":            {(*testservers.Proxy).Stall, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := testservers.NewRedis(t, testservers.RedisOptions{})
			proxy := proxyTo(t, redis.URL)
			env := harness.New(t, harness.Options{SQL: numberedTable})
			env.Set("redis.url", proxy.URL(redis.URL))
			env.Set("redis.timeout", "2s")
			sent := 0
			sendMore := func() {
				env.Produce(numberedRecords(0, sent+10)...)
				env.WaitCommitted()
				sent += 10
			}
			if c.atStart {
				c.breakIt(proxy)
			}
			member := env.Start()
			sendMore()
			c.breakIt(proxy)
			sendMore()
			member.WaitLog("carrying on without it")
			sendMore()

			proxy.Resume()
			member.WaitLog("Redis is back")
			mustPass(t, redis.Client.FlushAll(t.Context()).Err())
			testservers.Eventually(t, "new marks", func() bool { sendMore(); return holdsMarks(t, redis) })
			log := member.Stop().Stderr
			wantNumberedRows(t, env, sent)
			if n := strings.Count(log, "carrying on without it"); n != 1 {
				t.Errorf("the outage was logged %d times", n)
			}
		})
	}
}

func TestWithoutRedisOrWithoutCopyTheTableIsTheSame(t *testing.T) {
	t.Parallel()
	const noteStatements = `create table statements(word text);
		create function note() returns trigger language plpgsql as $$ begin insert into statements values (split_part(current_query(), ' ', 1)); return null; end $$;
		create trigger note after insert on t execute function note()`
	for name, c := range map[string]struct {
		setting   string
		value     any
		statement string
	}{
		"with Redis":  {"postgres.write", "auto", "copy"},
		"no Redis":    {"redis", nil, "insert"},
		"on_conflict": {"postgres.write", "on_conflict", "insert"},
	} {
		t.Run(name, func(t *testing.T) {
			env := harness.New(t, harness.Options{SQL: numberedTable + ";" + noteStatements})
			env.Set("redis.timeout", "30s")
			env.Set("batch.max_records", 30)
			env.Set(c.setting, c.value)
			env.Produce(append(numberedRecords(0, 70), numberedRecords(20, 100)...)...)
			env.Load().WantStderr(`"rows":100,"duplicates":50`)
			wantNumberedRows(t, env, 100)
			env.WantRows("select distinct lower(word) from statements", c.statement)
		})
	}
}

func TestABackfillKeepsRedisWithinItsBoundAndStillCopies(t *testing.T) {
	t.Parallel()
	const bound, keys, step = 1 << 20, 100_000, 1000
	redis := testservers.NewRedis(t, testservers.RedisOptions{})
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Set("redis.url", redis.URL)
	env.Set("redis.timeout", "30s")
	env.Set("redis.max_memory", "1MiB")
	env.Set("batch.max_records", step)
	var records []string
	for from := 0; from < keys; from += step {
		records = append(records, numberedRecords(max(0, from-100), from+step)...) // each step repeats the end of the last
	}
	env.Produce(records...)
	member := env.Serve()
	env.WaitCommitted()
	member.WaitMetric(float64(len(records)), "oncesink_records_read_total")
	if lost, series := member.Metric("oncesink_lost_bets_total"); lost != 0 || series == 0 {
		t.Errorf("%v copies met a recent duplicate that had no mark, in %d series", lost, series)
	}
	member.Stop()
	wantNumberedRows(t, env, keys)
	if bytes, err := redis.MarksMemory(t.Context()); err != nil || bytes == 0 || bytes > bound {
		t.Errorf("marks take %d bytes, and the bound is %d: %v", bytes, bound, err)
	}
}

func TestCheckWarnsOfARedisTooSmallForTheMarks(t *testing.T) {
	t.Parallel()
	redis := testservers.NewRedis(t, testservers.RedisOptions{Args: []string{"--maxmemory", "64mb"}})
	env := harness.New(t, harness.Options{SQL: numberedTable})
	env.Set("redis.url", redis.URL)
	env.Set("redis.timeout", "30s")
	env.Run("check").WantStatus(0).WantStdout("marks may take 256 MiB and its memory limit is 64 MiB", "lower redis.max_memory")
	env.Set("redis.max_memory", "32MiB")
	env.Run("check").WantStatus(0).WantStdout("keeps marks within 32 MiB of its 64 MiB")
}
