package dedupe

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Info describes the server. On Cluster, memory is summed over the masters.
type Info struct {
	Server      string `json:"server"` // redis or valkey
	Version     string `json:"version"`
	Mode        string `json:"mode"` // as in redis.mode
	MemoryUsed  int64  `json:"memory_used"`
	MemoryLimit int64  `json:"memory_limit"` // 0 when there is none
	Eviction    string `json:"eviction_policy"`
}

// Ping asks every master for an answer within redis.timeout. Its error names
// the likely fix. With no Redis configured it returns nil.
func (c *Cache) Ping(ctx context.Context) error {
	return c.explain(c.eachMaster(ctx, ping))
}

func ping(ctx context.Context, master *redis.Client) error { return master.Ping(ctx).Err() }

// Info asks Redis to describe itself. With no Redis configured it returns the
// zero Info.
func (c *Cache) Info(ctx context.Context) (Info, error) {
	var (
		mu   sync.Mutex
		info Info
	)
	err := c.eachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
		reply := master.InfoMap(ctx)
		if reply.Err() != nil {
			return reply.Err()
		}
		// A hosted Redis may leave fields out; they read as zero.
		used, _ := strconv.ParseInt(reply.Item("Memory", "used_memory"), 10, 64)
		limit, _ := strconv.ParseInt(reply.Item("Memory", "maxmemory"), 10, 64)
		mu.Lock()
		defer mu.Unlock()
		info = Info{
			Server:      cmp.Or(reply.Item("Server", "server_name"), "redis"),
			Version:     cmp.Or(reply.Item("Server", "valkey_version"), reply.Item("Server", "redis_version")),
			Mode:        string(c.mode),
			MemoryUsed:  info.MemoryUsed + used,
			MemoryLimit: info.MemoryLimit + limit,
			Eviction:    reply.Item("Memory", "maxmemory_policy"),
		}
		return nil
	})
	return info, c.explain(err)
}

func (c *Cache) eachMaster(ctx context.Context, f func(context.Context, *redis.Client) error) (err error) {
	if c == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	switch client := c.client.(type) {
	case *redis.ClusterClient:
		err = client.ForEachMaster(ctx, f)
	case *redis.Client:
		err = f(ctx, client)
	}
	return err
}

func (c *Cache) explain(err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", c.diagnose(err), err)
	}
	return nil
}
