package dedupe

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"oncesink/config"
	"oncesink/test/testservers"
)

const (
	smallBound = 2 << 20
	// smallKept is fewer marks than the bound always keeps, and smallHeld more than it ever does.
	smallKept, smallHeld = 8000, smallBound / markBytes
)

// openBounded returns a Cache with the small bound, on a Redis of its own.
func openBounded(t *testing.T) (*Cache, *testservers.Redis) {
	server := testservers.NewRedis(t, testservers.RedisOptions{})
	cfg := settings(server.URL)
	cfg.MaxMemory = smallBound
	c, _ := open(t, cfg)
	return c, server
}

// wantMemory fails unless the servers hold some marks, in no more than bound.
func wantMemory(t *testing.T, bound int64, servers ...*testservers.Redis) {
	t.Helper()
	var total int64
	for _, server := range servers {
		bytes, err := server.MarksMemory(t.Context())
		must(t, err)
		total += bytes
	}
	if total == 0 || total > bound {
		t.Fatalf("marks take %d bytes, and the bound is %d", total, bound)
	}
}

// seenOf marks digests and counts those that were marked before.
func seenOf(t *testing.T, c *Cache, space string, digests []uint64) int {
	t.Helper()
	m := mustMark(t, c, space, digests)
	m.Release()
	return countSeen(m)
}

func TestMembersAndKeySpacesShareOneBoundInEveryMode(t *testing.T) {
	for _, mode := range []config.RedisMode{config.RedisStandalone, config.RedisSentinel, config.RedisCluster} {
		t.Run(string(mode), func(t *testing.T) {
			d := deploy(t, mode, nil)
			d.cfg.MaxMemory = smallBound
			d.cfg.URL = config.Secret(strings.TrimSuffix(string(d.cfg.URL), "/3")) // memory is measured in database 0
			first, logs := open(t, d.cfg)
			second, _ := open(t, d.cfg)
			members := []*Cache{first, second}

			// Forty key spaces take all the memory, and go quiet.
			quiet := func(i int) (string, []uint64) { return fmt.Sprint("quiet", i), randomDigests(uint64(i), 1+50*i) }
			for i := range 40 {
				space, digests := quiet(i)
				seenOf(t, members[i%2], space, digests)
			}
			wantMemory(t, smallBound, d.masters...)

			// A backfill runs far past the bound, beside a trickle.
			const batch = smallKept / 4
			backfill := randomDigests(100, 60*batch)
			for i := range len(backfill) / batch {
				if n := seenOf(t, members[i%2], "busy", backfill[i*batch:][:batch]); n != 0 {
					t.Fatalf("%d new keys were seen", n)
				}
				if n := seenOf(t, members[i%2], "trickle", randomDigests(101, i+1)); n != i {
					t.Fatalf("%d of the trickle's %d keys were seen", n, i)
				}
				if i%6 == 5 {
					wantMemory(t, smallBound, d.masters...)
				}
			}
			if n := seenOf(t, first, "busy", backfill[len(backfill)-smallKept:]); n != smallKept {
				t.Errorf("%d of the latest %d keys were seen", n, smallKept)
			}
			space, digests := quiet(39)
			if n := seenOf(t, first, space, digests) + seenOf(t, first, "busy", backfill[:batch]); n != 0 {
				t.Errorf("%d of the oldest marks were kept", n)
			}
			checkLog(t, logs)
		})
	}
}

func TestTheLatestMarksAreKeptAtEveryPointOfABackfill(t *testing.T) {
	// Hash tables, which large slices are, take more than small sets' listpacks.
	c, server := openBounded(t)
	_ = server.Client.ConfigSet(t.Context(), "set-max-listpack-entries", "0").Err() // Redis 7.0 has only hash tables
	const batch = 2000
	backfill := randomDigests(1, 3*smallHeld)
	seenOf(t, c, "orders", backfill[:smallKept])
	for end := smallKept; end+batch <= len(backfill); end += batch {
		repeats, fresh := backfill[end-smallKept:][:100], backfill[end:][:batch]
		if n := seenOf(t, c, "orders", slices.Concat(repeats, fresh)); n != len(repeats) {
			t.Fatalf("after %d keys, %d of %d repeats were seen", end, n, len(repeats))
		}
		wantMemory(t, smallBound, server)
	}
}

func TestRedisGrowsByNoMoreThanTheBoundAtItsWorst(t *testing.T) {
	// Both slices of every shard are full, and have just doubled their tables.
	const perSlice = 128 + 1
	const bound = 2 * shards * (sliceBytes + perSlice*markBytes)
	// Latency tracking would add a histogram at the first use of each command.
	server := testservers.NewRedis(t, testservers.RedisOptions{Args: []string{"--latency-tracking", "no"}})
	_ = server.Client.ConfigSet(t.Context(), "set-max-listpack-entries", "0").Err() // Redis 7.0 has only hash tables
	cfg := settings(server.URL)
	cfg.MaxMemory = bound
	c, _ := open(t, cfg)
	used := func() int64 {
		info, err := c.Info(t.Context())
		must(t, err)
		return info.MemoryUsed
	}
	seenOf(t, c, "orders", []uint64{0}) // loads the scripts
	before := used()
	for seed := range uint64(10) {
		digests := randomDigests(seed, shards*perSlice)
		for i := range digests {
			digests[i] = digests[i]<<8 | uint64(i%shards)
		}
		seenOf(t, c, "orders", digests)
	}
	// KEYS would leave out those that have expired but still take memory.
	testservers.Eventually(t, "only slices and sizes", func() bool {
		return c.client.DBSize(t.Context()).Val() == int64(2*shards+len(c.store.sizes))
	})
	must(t, server.Client.ClientKillByFilter(t.Context(), "type", "normal").Err()) // frees their buffers
	grown := used() - before
	t.Logf("Redis grew by %d bytes of %d", grown, bound)
	if grown > bound {
		t.Fail()
	}
}

func TestABatchLargerThanTheBoundKeepsToIt(t *testing.T) {
	c, server := openBounded(t)
	digests := randomDigests(2, 5*smallHeld)
	seenOf(t, c, "orders", digests)
	if n := seenOf(t, c, "orders", digests); n < smallKept || n > smallHeld {
		t.Errorf("%d keys were seen", n)
	}
	wantMemory(t, smallBound, server)
}

func TestTheBoundHoldsWhenRedisEvictsTheSizes(t *testing.T) {
	c, server := openBounded(t)
	for seed := range uint64(10) {
		seenOf(t, c, "orders", randomDigests(seed, smallKept))
		must(t, c.client.Del(t.Context(), c.store.sizes[:]...).Err())
	}
	if n := seenOf(t, c, "orders", randomDigests(0, smallKept)); n != 0 {
		t.Errorf("%d of the oldest marks were kept", n)
	}
	wantMemory(t, smallBound, server)
}

func TestALoweredBoundTakesHold(t *testing.T) {
	c, server := openBounded(t)
	before, _ := open(t, settings(server.URL))
	seenOf(t, before, "orders", randomDigests(3, 5*smallHeld))
	for seed := range uint64(4) {
		seenOf(t, c, "other", randomDigests(seed, smallKept))
	}
	wantMemory(t, smallBound, server)
}
