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
