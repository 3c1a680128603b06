package main

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strconv"
	"time"

	"oncesink/test/testservers"
)

// cache is a Redis deployment of any mode.
type cache struct {
	io.Closer
	url      string
	nodes    []*testservers.Redis
	sentinel *testservers.RedisSentinel
	cluster  *testservers.RedisCluster
}

func startCache(ctx context.Context, mode string) (*cache, error) {
	options := testservers.RedisOptions{Local: true}
	switch mode {
	case "sentinel":
		s, err := testservers.StartRedisSentinel(ctx, options)
		if err != nil {
			return nil, err
		}
		return &cache{Closer: s, url: s.Sentinel.URL + "?master_name=" + testservers.SentinelMaster, nodes: s.Nodes, sentinel: s}, nil
	case "cluster":
		c, err := testservers.StartRedisCluster(ctx, options)
		if err != nil {
			return nil, err
		}
		return &cache{Closer: c, url: "redis://" + c.Nodes[0].Addr + "?addr=" + c.Nodes[1].Addr, nodes: c.Nodes, cluster: c}, nil
	}
	node, err := testservers.StartRedis(ctx, options)
	if err != nil {
		return nil, err
	}
	return &cache{Closer: node, url: node.URL, nodes: []*testservers.Redis{node}}, nil
}

// onMaster makes a fault of something done to a node that takes writes.
func onMaster(do func(context.Context, *testservers.Redis, *rand.Rand) error) action {
	return func(ctx context.Context, s *stage, rng *rand.Rand) (err error) {
		node := pick(rng, s.cache.nodes)
		if s.cache.sentinel != nil {
			if node, err = s.cache.sentinel.Master(ctx); err != nil {
				return missed(err)
			}
		}
		return do(ctx, node, rng)
	}
}

func killRedis(ctx context.Context, node *testservers.Redis, rng *rand.Rand) error {
	if err := node.Kill(); err != nil {
		return err
	}
	pause(ctx, moment(rng))
	if err := node.Restart(ctx); err != nil {
		return err
	}
	return limitMemory(ctx, node, 0, "noeviction") // a sentinel may have had a limit saved
}

// freezeRedis outlasts redis.timeout.
func freezeRedis(ctx context.Context, node *testservers.Redis, rng *rand.Rand) error {
	return freeze(ctx, node.Process, 500*time.Millisecond+moment(rng))
}

// flushRedis counts only if there are keys to lose.
func flushRedis(ctx context.Context, node *testservers.Redis, _ *rand.Rand) error {
	if node.Client.DBSize(ctx).Val() == 0 {
		return errMissed
	}
	return missed(node.Client.FlushAll(ctx).Err())
}

func flushScripts(ctx context.Context, node *testservers.Redis, _ *rand.Rand) error {
	return missed(node.Client.ScriptFlush(ctx).Err())
}

func exhaustRedis(ctx context.Context, node *testservers.Redis, rng *rand.Rand) error {
	err := limitMemory(ctx, node, 1, "noeviction")
	pause(ctx, moment(rng))
	return errors.Join(err, limitMemory(ctx, node, 0, "noeviction"))
}

// evictKeys counts only if Redis says that it evicted some.
func evictKeys(ctx context.Context, node *testservers.Redis, rng *rand.Rand) error {
	info := func(section, field string) int {
		n, _ := strconv.Atoi(node.Client.InfoMap(ctx, section).Item(section, field))
		return n
	}
	before := info("Stats", "evicted_keys")
	err := limitMemory(ctx, node, max(1, info("Memory", "used_memory")*3/4), "allkeys-random")
	pause(ctx, moment(rng))
	if err = errors.Join(err, limitMemory(ctx, node, 0, "noeviction")); err == nil && info("Stats", "evicted_keys") <= before {
		return errMissed
	}
	return err
}

func limitMemory(ctx context.Context, node *testservers.Redis, bytes int, policy string) error {
	return persist(ctx, func(ctx context.Context) error {
		return node.Client.Do(ctx, "config", "set", "maxmemory-policy", policy, "maxmemory", bytes).Err()
	})
}

func failOverRedis(ctx context.Context, s *stage, _ *rand.Rand) error {
	// A sentinel refuses for a while after the last failover.
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	return missed(s.cache.sentinel.Failover(ctx))
}

// reshard moves slots that hold keys. They all go to the last node: moves in
// several directions, faster than the nodes gossip, can split the cluster for good.
func reshard(ctx context.Context, s *stage, rng *rand.Rand) error {
	last := len(s.cache.nodes) - 1
	result := errMissed
	for range 4 {
		client := pick(rng, s.cache.nodes[:last]).Client
		key, err := client.RandomKey(ctx).Result()
		if err != nil {
			continue
		}
		slot, err := client.ClusterKeySlot(ctx, key).Result()
		if err != nil {
			continue
		}
		// A node that has just restarted refuses at first.
		result = persist(ctx, func(ctx context.Context) error { return s.cache.cluster.Reshard(ctx, int(slot), int(slot), last) })
		if result != nil {
			break
		}
	}
	return result
}
