package dedupe

import (
	"os"
	"strconv"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"oncesink/test/testservers"
)

func TestAnOutageIsLoggedOnceAndEndsByItself(t *testing.T) {
	type fault func(*testservers.Redis) error
	restart := func(s *testservers.Redis) error { return s.Restart(t.Context()) }
	command := func(args ...any) fault {
		return func(s *testservers.Redis) error { return s.Client.Do(t.Context(), args...).Err() }
	}
	for name, test := range map[string]struct {
		begin, end fault
		warning    string
	}{
		"killed":         {(*testservers.Redis).Kill, restart, "Redis is unavailable"},
		"frozen":         {(*testservers.Redis).Freeze, (*testservers.Redis).Thaw, "did not answer"},
		"out of memory":  {command("config", "set", "maxmemory", 1), command("config", "set", "maxmemory", 0), "out of memory"},
		"scripts denied": {command("acl", "setuser", "default", "-@scripting"), command("acl", "setuser", "default", "+@all"), "ACL rules"},
		"command denied": {command("acl", "setuser", "default", "-zadd"), command("acl", "setuser", "default", "+@all"), "ACL rules"},
	} {
		t.Run(name, func(t *testing.T) {
			running := goleak.IgnoreCurrent()
			t.Cleanup(func() { goleak.VerifyNone(t, running) })
			server := testservers.NewRedis(t, testservers.RedisOptions{})
			cfg := settings(server.URL)
			cfg.Timeout = time.Second
			c, logs := open(t, cfg)
			awaitMarks(t, c)

			must(t, test.begin(server))
			for range 100 {
				if c.Mark(t.Context(), "orders", []uint64{1}) != nil {
					t.Fatal("got an answer")
				}
			}
			if c.Up() || c.Errors() == 0 || c.Errors() > 2 { // the mark, and perhaps a ping
				t.Fatalf("up %v, %d errors", c.Up(), c.Errors())
			}
			checkLog(t, logs, test.warning)

			must(t, test.end(server))
			testservers.Eventually(t, "the return to Redis", c.Up)
			checkLog(t, logs, test.warning, "Redis is back")
			checkSeenAndNew(t, c, "orders")
		})
	}
}

func TestRedisMayBeDownAtTheStart(t *testing.T) {
	server := testservers.NewRedis(t, testservers.RedisOptions{})
	must(t, server.Kill())
	c, logs := open(t, settings(server.URL))
	checkLog(t, logs, "Redis is unavailable")
	if c.Up() || c.Ping(t.Context()) == nil {
		t.Fatal("a dead Redis is up")
	}
	must(t, server.Restart(t.Context()))
	awaitMarks(t, c)
}

func TestALoneTimeoutIsNoOutage(t *testing.T) {
	c, logs := open(t, settings(testservers.RedisURL(t)))
	c.report(t.Context(), os.ErrDeadlineExceeded)
	testservers.Eventually(t, "the return to Redis", c.Up)
	checkLog(t, logs)
	c.report(t.Context(), os.ErrDeadlineExceeded)
	checkLog(t, logs, "did not answer", "Redis is back")
}

func TestAFullRedisIsLeftAloneUntilABatchFits(t *testing.T) {
	c, logs := open(t, settings(testservers.NewRedis(t, testservers.RedisOptions{}).URL))
	info, err := c.Info(t.Context())
	must(t, err)
	limit := info.MemoryUsed + 2<<20
	must(t, c.client.ConfigSet(t.Context(), "maxmemory", strconv.FormatInt(limit, 10)).Err())
	seed := uint64(0)
	fill := func() bool {
		seed++
		c.Mark(t.Context(), "orders", randomDigests(seed, 1000)).Release()
		return !c.Up()
	}
	testservers.Eventually(t, "a full Redis", fill)
	// Locks and receipts expire meanwhile, and free a little memory.
	for end := time.Now().Add(2 * lease); time.Now().Before(end); pause(t.Context(), 10*time.Millisecond) {
		fill()
	}
	checkLog(t, logs, "out of memory")
	must(t, c.client.FlushAll(t.Context()).Err())
	checkLog(t, logs, "out of memory", "Redis is back")
}

func TestAnEvictingRedisKeepsAnswering(t *testing.T) {
	server := testservers.NewRedis(t, testservers.RedisOptions{Args: []string{"--maxmemory", "4mb", "--maxmemory-policy", "allkeys-lru"}})
	c, logs := open(t, settings(server.URL))
	for seed := range uint64(20) {
		m := mustMark(t, c, "orders", randomDigests(seed, 10_000))
		m.Release()
		if n := countSeen(m); n != 0 {
			t.Fatalf("%d new keys were seen", n)
		}
	}
	if c.client.InfoMap(t.Context()).Item("Stats", "evicted_keys") == "0" {
		t.Fatal("nothing was evicted")
	}
	checkLog(t, logs)
}

func TestAFlappingRedisCannotFillTheLog(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	log := newOutageLog(zap.New(core))
	for range 100 {
		log.away("slow", os.ErrDeadlineExceeded)
		log.back()
	}
	if logs.Len() != 6 {
		t.Fatalf("logged %d lines, want three pairs", logs.Len())
	}
}
