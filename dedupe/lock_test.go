package dedupe

import (
	"context"
	"testing"
	"time"

	"oncesink/test/testservers"
)

// blocks reports whether Wait outlasts a deadline well short of the lease.
func blocks(t *testing.T, m *Marks) bool {
	ctx, cancel := context.WithTimeout(t.Context(), lease/4)
	defer cancel()
	m.Wait(ctx)
	deadline, _ := ctx.Deadline()
	return !time.Now().Before(deadline)
}

func locked(t *testing.T, m *Marks) bool {
	t.Helper()
	n, err := m.cache.client.Exists(t.Context(), m.space.lock(m.token)).Result()
	if err != nil {
		t.Fatal(err)
	}
	return n == 1
}

// checkWaiting takes two caches, which may be the same.
func checkWaiting(t *testing.T, first, second *Cache) {
	space, digests := testservers.Name(t), randomDigests(8, 300)
	mustMark(t, first, space, digests[200:]).Release()
	owner := mustMark(t, first, space, digests[:100])
	waiter := mustMark(t, second, space, digests[99:150])
	bystander := mustMark(t, second, space, digests[150:])
	if !blocks(t, waiter) {
		t.Error("a batch did not wait for the owner of its seen key")
	}
	if blocks(t, bystander) {
		t.Error("a batch waited for batches that hold none of its keys")
	}
	owner.Release()
	owner.Release()
	if blocks(t, waiter) {
		t.Error("a batch waited for an owner that had released its lock")
	}
}

func TestABatchWaitsOnlyForOwnersOfItsSeenKeys(t *testing.T) {
	c := openShared(t)
	t.Run("in this process", func(t *testing.T) { checkWaiting(t, c, c) })
	t.Run("in another", func(t *testing.T) { checkWaiting(t, c, openShared(t)) })
}

func TestABatchNeverWaitsForAYoungerOne(t *testing.T) {
	space, digests := testservers.Name(t), randomDigests(9, 10)
	c := openShared(t)
	mustMark(t, c, space, digests).Release()
	older := mustMark(t, c, space, digests)
	mustMark(t, openShared(t), space, digests)
	if blocks(t, older) {
		t.Fatal("the older batch waited")
	}
}

func TestWaitingInOneProcessNeedsNoRedis(t *testing.T) {
	server := testservers.NewRedis(t, testservers.RedisOptions{})
	c, _ := open(t, settings(server.URL))
	owner := mustMark(t, c, "orders", []uint64{1})
	waiter := mustMark(t, c, "orders", []uint64{1})
	must(t, server.Freeze())
	defer func() { must(t, server.Thaw()) }()
	owner.Release()
	if blocks(t, waiter) {
		t.Fatal("the batch waited for Redis")
	}
}

func TestADeadOwnerIsWaitedForOnlyUntilItsLeaseEnds(t *testing.T) {
	space, digests := testservers.Name(t), randomDigests(10, 10)
	dead, c := mustMark(t, openShared(t), space, digests), openShared(t)
	waiter := mustMark(t, c, space, digests)
	waiter.Wait(t.Context())
	waiter.Release()
	if locked(t, dead) {
		t.Fatal("the wait ended before the lease")
	}
	next := mustMark(t, c, space, digests)
	if _, theirs := next.olderBatches(); countSeen(next) != len(digests) || len(theirs) != 0 {
		t.Fatalf("%d seen; still to wait for: %q", countSeen(next), theirs)
	}
}

func TestOnlyItsOwnTokenReleasesALock(t *testing.T) {
	c := openShared(t)
	m := mustMark(t, c, testservers.Name(t), []uint64{1})
	keys := []string{m.space.lock(m.token), m.space.live()}
	must(t, c.client.PExpire(t.Context(), keys[0], time.Hour).Err())
	must(t, releaseScript.Run(t.Context(), c.client, keys, c.id+"ffffffff").Err())
	if !locked(t, m) {
		t.Fatal("another token released the lock")
	}
	m.Release()
	testservers.Eventually(t, "the release", func() bool { return !locked(t, m) })
}

func TestCloseSendsTheLastReleases(t *testing.T) {
	c, other := openShared(t), openShared(t)
	m := mustMark(t, c, testservers.Name(t), []uint64{1})
	must(t, c.client.PExpire(t.Context(), m.space.lock(m.token), time.Hour).Err())
	m.Release()
	c.Close()
	if n, err := other.client.Exists(t.Context(), m.space.lock(m.token)).Result(); n != 0 || err != nil {
		t.Fatalf("%d locks, %v", n, err)
	}
}
