package dedupe

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"oncesink/test/testservers"
)

func TestOnlyKeysMarkedBeforeInTheSameSpaceAreSeen(t *testing.T) {
	c, space := openShared(t), testservers.Name(t)
	checkSeenAndNew(t, c, space)
	checkSeenAndNew(t, c, space+` {other} "space"`+"\x00\r\n")
}

func TestMarksAgreeWithASet(t *testing.T) {
	c := openShared(t)
	pool := append(randomDigests(2, 3*chunkSize), 0, 1, 1<<55, 0x31323334353600) // the last is stored as a number
	rapid.Check(t, func(rt *rapid.T) {
		space, marked := testservers.Name(t), map[uint64]bool{}
		c.store = newStore(space, time.Hour, 1<<30) // each round stores the same members
		for range 3 {
			from := rapid.IntRange(0, len(pool)).Draw(rt, "from")
			digests := pool[from:rapid.IntRange(from, len(pool)).Draw(rt, "to")]
			m := mustMark(t, c, space, storedAs(c, space, digests...))
			m.Release()
			for i, digest := range digests {
				if m.Seen[i] != marked[digest] {
					rt.Fatalf("digest %x: seen is %v", digest, m.Seen[i])
				}
				marked[digest] = true
			}
		}
	})
}

func TestABatchThatFallsInOneShardIsMarked(t *testing.T) {
	c, space := openShared(t), testservers.Name(t)
	digests := randomDigests(3, 9000)
	for i := range digests {
		digests[i] <<= 8
	}
	for _, want := range []int{0, len(digests)} {
		if got := countSeen(mustMark(t, c, space, digests)); got != want {
			t.Fatalf("%d seen, want %d", got, want)
		}
	}
}

// age makes a digest's slices older by d, as the passing of time would.
func age(t *testing.T, c *Cache, space string, digest uint64, d time.Duration) {
	t.Helper()
	shard := (digest ^ c.keySpace(space).salt) % shards
	for _, slice := range c.store.slices[shard] {
		left, err := c.client.PTTL(t.Context(), slice).Result()
		if err == nil && left > 0 {
			err = c.client.PExpire(t.Context(), slice, left-d).Err()
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestAMarkLastsOneTTLFromItsLastSightingAndLittleMoreThanTwo(t *testing.T) {
	c := openShared(t)
	rapid.Check(t, func(rt *rapid.T) {
		space, lastSeen, now := testservers.Name(t), map[uint64]time.Duration{}, time.Duration(0)
		shard := uint64(rapid.Byte().Draw(rt, "shard"))
		for range 20 {
			step := time.Duration(rapid.IntRange(0, 80).Draw(rt, "minutes")) * time.Minute
			age(t, c, space, shard, step)
			now += step
			digest := rapid.Uint64Range(0, 3).Draw(rt, "key")<<8 | shard
			m := mustMark(t, c, space, []uint64{digest})
			m.Release()
			at, marked := lastSeen[digest]
			if marked && now-at <= c.store.ttl && !m.Seen[0] {
				rt.Fatalf("a mark was gone after %v", now-at)
			}
			if m.Seen[0] && (!marked || now-at > 2*c.store.ttl+c.store.ttl/8) {
				rt.Fatalf("seen after %v, marked: %v", now-at, marked)
			}
			lastSeen[digest] = now
		}
	})
}

func TestEveryKeyCarriesThePrefixAndExpires(t *testing.T) {
	cfg := settings(testservers.NewRedis(t, testservers.RedisOptions{}).URL)
	cfg.Prefix, cfg.TTL = "shop", 200*time.Millisecond
	c, _ := open(t, cfg)
	mustMark(t, c, "orders", randomDigests(4, 1000))
	keys := c.client.Keys(t.Context(), "*").Val()
	if len(keys) == 0 || slices.ContainsFunc(keys, func(key string) bool { return !strings.HasPrefix(key, "shop:") }) {
		t.Fatalf("keys: %q", keys)
	}
	testservers.Eventually(t, "an empty Redis", func() bool {
		keys, err := c.client.Keys(t.Context(), "*").Result()
		return err == nil && len(keys) == 0
	})
}

func TestScriptsRunTwiceGiveTheFirstAnswer(t *testing.T) {
	c, space := openShared(t), testservers.Name(t)
	digests := randomDigests(5, 2*chunkSize)
	older := mustMark(t, c, space, digests[:100])
	m := c.newMarks(space, digests)
	for attempt := range 2 {
		if err := m.mark(t.Context(), m.calls(c.store)); err != nil {
			t.Fatal(err)
		}
		younger := slices.ContainsFunc(m.older, func(token string) bool { return token != older.token })
		if countSeen(m) != 100 || younger {
			t.Fatalf("attempt %d: %d seen, older batches %q", attempt, countSeen(m), m.older)
		}
		mustMark(t, c, space, digests[200:300])
	}
}

func TestFlushedScriptsAreSentAgain(t *testing.T) {
	c, logs := open(t, settings(testservers.NewRedis(t, testservers.RedisOptions{}).URL))
	digests := randomDigests(6, 2*chunkSize)
	m := mustMark(t, c, "orders", digests[:10])
	// Only the lock script stays loaded, so part of the pipeline runs twice.
	if err := c.client.ScriptFlush(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	if err := lockScript.Load(t.Context(), c.client).Err(); err != nil {
		t.Fatal(err)
	}
	m.Release()
	if m = c.Mark(t.Context(), "orders", digests); m == nil || countSeen(m) != 10 || logs.Len() != 0 {
		t.Fatalf("marks: %v, logs: %v", m != nil, logs.All())
	}
}

func TestMembersMarkingTheSameKeysAtOnceAreOrdered(t *testing.T) {
	members := []*Cache{openShared(t), openShared(t), openShared(t)}
	for round := range 10 {
		space, digests := testservers.Name(t), randomDigests(uint64(round), 5*chunkSize)
		marks := make([]*Marks, len(members))
		var group errgroup.Group
		for i, c := range members {
			marks[i] = c.newMarks(space, digests)
			calls := marks[i].calls(c.store)
			for _, call := range calls {
				call.args[2] = 60_000 // the turn's lease: a stalled test machine must not end it
			}
			group.Go(func() error { return marks[i].mark(t.Context(), calls) })
		}
		if err := group.Wait(); err != nil {
			t.Fatal(err)
		}
		slices.SortFunc(marks, func(a, b *Marks) int { return countSeen(a) - countSeen(b) })
		if countSeen(marks[0]) != 0 || countSeen(marks[1]) != len(digests) || len(marks[0].older) != 0 {
			t.Fatalf("seen: %d and %d; older than the first: %q", countSeen(marks[0]), countSeen(marks[1]), marks[0].older)
		}
	}
}

func TestNothingIsMarkedOutOfTurn(t *testing.T) {
	c, space := openShared(t), testservers.Name(t)
	digests := randomDigests(7, 10)
	dead := c.newMarks(space, digests)
	if _, err := c.run(t.Context(), dead.calls(c.store)[1:]); !errors.Is(err, redis.Nil) {
		t.Fatalf("marking without the turn gave %v", err)
	}
	// The member takes the turn and dies. The next batch outwaits it.
	if _, err := c.run(t.Context(), dead.calls(c.store)[:1]); err != nil {
		t.Fatal(err)
	}
	if n := countSeen(mustMark(t, c, space, digests)); n != 0 {
		t.Fatalf("%d seen", n)
	}
}

func TestABatchThatCannotGetTheTurnIsMarkedWithoutIt(t *testing.T) {
	cfg := settings(testservers.RedisURL(t))
	cfg.Timeout = 1500 * time.Millisecond
	c, _ := open(t, cfg)
	space, digests := testservers.Name(t), randomDigests(12, 2*chunkSize)
	mustMark(t, c, space, digests[:10])
	must(t, c.client.Set(t.Context(), newKeySpace(c.prefix, space).turn(), "another", time.Minute).Err())
	if n := countSeen(mustMark(t, c, space, digests)); n != 10 {
		t.Fatalf("%d seen, want 10", n)
	}
}

func TestACancelledCallerIsNoOutage(t *testing.T) {
	c := openShared(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if m := c.Mark(ctx, testservers.Name(t), []uint64{1}); m != nil || !c.Up() || c.Errors() != 0 {
		t.Fatalf("marks %v, up %v, %d errors", m, c.Up(), c.Errors())
	}
}
