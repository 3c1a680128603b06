package dedupe

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"oncesink/config"
)

// A token is the Cache's random id and eight hex digits that number the batch.
const (
	idSize    = 12
	tokenSize = idSize + 8
)

// Cache is a connection to Redis, safe for concurrent use. A nil *Cache stands
// for no Redis: its methods work, and Mark gives no answer.
type Cache struct {
	client  redis.UniversalClient
	log     *zap.Logger
	mode    config.RedisMode
	prefix  string
	timeout time.Duration
	// The probe has a store of its own, so that it displaces no real mark.
	store, probeStore *store

	id      string
	batches atomic.Uint32

	mu     sync.Mutex
	spaces map[string]*keySpace
	held   map[string]*Marks // by token, until released

	up       atomic.Bool
	errors   atomic.Uint64
	outages  chan error
	releases chan call

	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Open returns a Cache that connects in the background, or nil when cfg has no
// URL. It fails on bad settings, never on an unreachable Redis.
func Open(cfg config.Redis, log *zap.Logger) (*Cache, error) {
	if cfg.URL == "" {
		return nil, nil
	}
	routeClientLog(log)
	client, err := newClient(cfg)
	if err != nil {
		clientLog.CompareAndSwap(log, nil)
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	c := &Cache{
		client:     client,
		log:        log,
		mode:       cmp.Or(cfg.Mode, config.RedisStandalone),
		prefix:     cfg.Prefix,
		store:      newStore(cfg.Prefix, cfg.TTL, cfg.MaxMemory),
		probeStore: newStore(cfg.Prefix+":probe", probeTTL, cfg.MaxMemory),
		timeout:    cfg.Timeout,
		id:         rand.Text()[:idSize],
		spaces:     map[string]*keySpace{},
		held:       map[string]*Marks{},
		outages:    make(chan error, 1),
		releases:   make(chan call, releaseQueue),
		stop:       stop,
	}
	c.up.Store(true)
	c.workers.Go(func() { c.watch(ctx) })
	c.workers.Go(func() { c.sendReleases(ctx) })
	return c, nil
}

// Close sends the releases still queued and disconnects.
func (c *Cache) Close() {
	if c == nil {
		return
	}
	c.stop()
	c.workers.Wait()
	c.up.Store(false)
	_ = c.client.Close() // nothing is left to lose
	clientLog.CompareAndSwap(c.log, nil)
}

func (c *Cache) cluster() bool { return c.mode == config.RedisCluster }
