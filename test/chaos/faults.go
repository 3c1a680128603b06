package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"oncesink/test/testservers"
)

// action breaks something and mends it. Any error but errMissed ends the run.
type action func(context.Context, *stage, *rand.Rand) error

// errMissed says that a fault did not take hold, and so does not count.
var errMissed = errors.New("the fault missed")

func missed(err error) error {
	if err != nil {
		return fmt.Errorf("%w: %w", errMissed, err)
	}
	return nil
}

// targets each suffer one fault at a time, while those of different targets overlap.
var targets = []string{"member", "postgres", "redis", "kafka"}

// fault is a kind of fault.
type fault struct {
	target, what string
	// weight is how often it comes among its target's mixed faults. Those of weight 0 only come alone.
	weight int
	apply  action
	// needs is a Redis mode, apacheKafka, longRun or nothing.
	needs string
}

const (
	apacheKafka = "apache"
	longRun     = "long"
)

func (f fault) String() string { return f.target + "-" + f.what }

var faults = []fault{
	{"member", "kill", 6, killMember, ""},
	{"member", "freeze", 2, stopMemberFor(sessionTimeout+500*time.Millisecond, 2*sessionTimeout), ""},
	{"member", "pause", 6, stopMemberFor(100*time.Millisecond, sessionTimeout/2), ""},
	{"member", "join-leave", 4, joinAndLeave, ""},
	{"member", "rolling-restart", 2, rollingRestart, ""},

	{"postgres", "crash", 8, crashPostgres, ""},
	{"postgres", "freeze", 6, freezePostgres, ""},
	{"postgres", "outage", 1, stopPostgresFor(3 * sessionTimeout), ""},
	// Longer than the rebalance timeout and postgres.timeout, which are a minute each.
	{"postgres", "long-outage", 0, stopPostgresFor(64 * time.Second), longRun},
	{"postgres", "cut-connections", 8, cutConnections, ""},
	{"postgres", "cut-before-commit", 18, cutCommit((*testservers.Proxy).CutBefore), ""},
	{"postgres", "cut-after-commit", 18, cutCommit((*testservers.Proxy).CutAfter), ""},
	{"postgres", "promote-lagging", 2, promoteLaggingReplica, ""},
	{"postgres", "read-only", 8, readOnly, ""},
	{"postgres", "revoke", 8, revokeGrant, ""},
	{"postgres", "drop-table", 4, dropTable, ""},

	{"redis", "kill", 4, onMaster(killRedis), ""},
	{"redis", "freeze", 4, onMaster(freezeRedis), ""},
	{"redis", "flush", 6, onMaster(flushRedis), ""},
	{"redis", "out-of-memory", 4, onMaster(exhaustRedis), ""},
	{"redis", "evict", 6, onMaster(evictKeys), ""},
	{"redis", "flush-scripts", 6, onMaster(flushScripts), ""},
	{"redis", "failover", 3, failOverRedis, "sentinel"},
	{"redis", "reshard", 6, reshard, "cluster"},

	{"kafka", "kill-broker", 1, killBroker, apacheKafka},
	{"kafka", "move-leaders", 28, moveLeaders, ""},
	{"kafka", "move-coordinator", 11, moveCoordinator, ""},
}

// draw picks one of the faults by weight. At least one must have some.
func draw(rng *rand.Rand, among []fault) fault {
	var urn []fault
	for _, f := range among {
		for range f.weight {
			urn = append(urn, f)
		}
	}
	return pick(rng, urn)
}

func pick[T any](rng *rand.Rand, among []T) T { return among[rng.IntN(len(among))] }

func between(rng *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(rng.Int64N(int64(most-least)))
}

// moment is how long most faults last: several batches.
func moment(rng *rand.Rand) time.Duration {
	return between(rng, 150*time.Millisecond, 600*time.Millisecond)
}

func freeze(ctx context.Context, server *testservers.Process, length time.Duration) error {
	err := server.Freeze()
	pause(ctx, length)
	return errors.Join(err, server.Thaw())
}

// pause ends early with ctx, so that a fault is always undone.
func pause(ctx context.Context, d time.Duration) { _ = testservers.Sleep(ctx, d) }

// persist repeats one of the suite's own steps until it succeeds.
func persist(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return testservers.Poll(ctx, try)
}
