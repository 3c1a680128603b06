package testservers

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// clusterSlots is the number of hash slots in a Redis Cluster.
const clusterSlots = 16384

const clusterNodes = 3

// RedisCluster is three masters with no replicas. Each starts with a third of the slots.
type RedisCluster struct {
	// Nodes holds the masters, in the order of their first slots.
	Nodes []*Redis

	ids      []string
	owners   [clusterSlots]int // slot to index in Nodes
	password string
}

// StartRedisCluster starts a cluster, and waits until every node serves.
func StartRedisCluster(ctx context.Context, options RedisOptions) (_ *RedisCluster, err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	c := &RedisCluster{password: options.Password}
	defer closeOnError(&err, c.Close)
	for range clusterNodes {
		if err := c.addNode(ctx, options); err != nil {
			return nil, err
		}
	}
	return c, Poll(ctx, func(ctx context.Context) error {
		for _, node := range c.Nodes {
			if err := expectLine(node.Client.ClusterInfo(ctx), "cluster_state:ok"); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *RedisCluster) addNode(ctx context.Context, options RedisOptions) error {
	bus, err := FreePort()
	if err != nil {
		return err
	}
	node, err := startLocalRedis(ctx, options, fmt.Sprintf("cluster-enabled yes\ncluster-port %d\ncluster-node-timeout 5000\n", bus))
	if err != nil {
		return err
	}
	index := len(c.Nodes)
	c.Nodes = append(c.Nodes, node)
	first, end := index*clusterSlots/clusterNodes, (index+1)*clusterSlots/clusterNodes
	for slot := first; slot < end; slot++ {
		c.owners[slot] = index
	}
	id, err := node.Client.Do(ctx, "cluster", "myid").Text()
	c.ids = append(c.ids, id)
	err = errors.Join(err,
		node.Client.Do(ctx, "cluster", "set-config-epoch", index+1).Err(),
		node.Client.Do(ctx, "cluster", "addslotsrange", first, end-1).Err())
	for _, other := range c.Nodes[:index] {
		err = errors.Join(err, other.Client.Do(ctx, "cluster", "meet", loopback, node.peerPort, bus).Err())
	}
	return err
}

// Owner returns the index in Nodes of the node that serves a slot.
func (c *RedisCluster) Owner(slot int) int { return c.owners[slot] }

// Reshard moves the slots from first to last, with their keys, to Nodes[to],
// one at a time and under load, so that clients meet ASK and MOVED. Call it
// from one goroutine at a time.
func (c *RedisCluster) Reshard(ctx context.Context, first, last, to int) error {
	for slot := first; slot <= last; slot++ {
		if c.owners[slot] == to {
			continue
		}
		if err := c.move(ctx, slot, c.owners[slot], to); err != nil {
			return fmt.Errorf("move slot %d: %w", slot, err)
		}
		c.owners[slot] = to
	}
	return nil
}

func (c *RedisCluster) move(ctx context.Context, slot, from, to int) error {
	setSlot := func(node int, state string, other int) error {
		return c.Nodes[node].Client.Do(ctx, "cluster", "setslot", slot, state, c.ids[other]).Err()
	}
	if err := errors.Join(setSlot(to, "importing", from), setSlot(from, "migrating", to)); err != nil {
		return err
	}
	migrate := []any{"migrate", loopback, c.Nodes[to].peerPort, "", 0, 10000, "replace"}
	if c.password != "" {
		migrate = append(migrate, "auth", c.password)
	}
	for source := c.Nodes[from].Client; ; {
		keys, err := source.Do(ctx, "cluster", "getkeysinslot", slot, 100).Slice()
		if err != nil {
			return err
		}
		if len(keys) == 0 {
			break
		}
		if err := source.Do(ctx, slices.Concat(migrate, []any{"keys"}, keys)...).Err(); err != nil {
			return err
		}
	}
	// The new owner hears first, or the two would send clients to each other.
	err := setSlot(to, "node", to)
	for node := range c.Nodes {
		if node != to {
			err = errors.Join(err, setSlot(node, "node", to))
		}
	}
	return err
}

// Close stops every node.
func (c *RedisCluster) Close() error { return closeAll(c.Nodes, (*Redis).Close) }
