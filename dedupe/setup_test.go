package dedupe

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"oncesink/config"
	"oncesink/test/testservers"
)

func TestMain(m *testing.M) { testservers.Main(m) }

// settings leaves a timeout so long that a busy machine is never an outage.
func settings(url string) config.Redis {
	return config.Redis{URL: config.Secret(url), Prefix: "oncesink", TTL: time.Hour, MaxMemory: 1 << 30, Timeout: 20 * time.Second}
}

// open returns a Cache and what it logs above debug level.
func open(t testing.TB, cfg config.Redis) (*Cache, *observer.ObservedLogs) {
	t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	c, err := Open(cfg, zap.New(core))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c, logs
}

// openShared returns a Cache on the shared server; each stands for a member.
func openShared(t testing.TB) *Cache {
	t.Helper()
	c, _ := open(t, settings(testservers.RedisURL(t)))
	return c
}

func randomDigests(seed uint64, n int) []uint64 {
	source := rand.NewPCG(seed, 1)
	digests := make([]uint64, n)
	for i := range digests {
		digests[i] = source.Uint64()
	}
	return digests
}

func mustMark(t testing.TB, c *Cache, space string, digests []uint64) *Marks {
	t.Helper()
	m, err := c.mark(t.Context(), space, digests, c.store)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func countSeen(m *Marks) int {
	return len(slices.DeleteFunc(slices.Clone(m.Seen), func(seen bool) bool { return !seen }))
}

// checkSeenAndNew marks some keys, then those among others.
func checkSeenAndNew(t *testing.T, c *Cache, space string) {
	t.Helper()
	digests := randomDigests(1, 10_000)
	var thirds []uint64
	for i := 0; i < len(digests); i += 3 {
		thirds = append(thirds, digests[i])
	}
	first := mustMark(t, c, space, thirds)
	first.Release()
	if n := countSeen(first); n != 0 {
		t.Fatalf("%d keys of the first batch were seen", n)
	}
	second := mustMark(t, c, space, digests)
	second.Release()
	for i, seen := range second.Seen {
		if seen != (i%3 == 0) {
			t.Fatalf("key %d: seen is %v", i, seen)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// awaitMarks waits until the cache gives an answer, always for the same keys.
func awaitMarks(t *testing.T, c *Cache) (m *Marks) {
	t.Helper()
	testservers.Eventually(t, "an answer from Redis", func() bool {
		m = c.Mark(t.Context(), "awaited", randomDigests(0, 1000))
		m.Release()
		return m != nil
	})
	return m
}

// checkLog waits for as many lines as are wanted, each holding its text.
func checkLog(t *testing.T, logs *observer.ObservedLogs, want ...string) {
	t.Helper()
	testservers.Eventually(t, "the log", func() bool { return logs.Len() >= len(want) })
	holds := func(line observer.LoggedEntry, text string) bool { return strings.Contains(line.Message, text) }
	if !slices.EqualFunc(logs.All(), want, holds) {
		t.Fatalf("logged %v, want %q", logs.All(), want)
	}
}

// storedAs returns the digests that a key space stores as the given ones.
func storedAs(c *Cache, space string, stored ...uint64) []uint64 {
	digests, salt := slices.Clone(stored), c.keySpace(space).salt
	for i := range digests {
		digests[i] ^= salt
	}
	return digests
}
