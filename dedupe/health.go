package dedupe

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
)

const (
	pingInterval  = 2 * time.Second
	probeInterval = 250 * time.Millisecond
	// The probe marks a batch of realistic size, so that it passes only where
	// every shard answers in time, the scripts are allowed and memory has room.
	probeSize  = 8192
	probeSpace = "\x00probe"
	probeTTL   = 500 * time.Millisecond
	// A second failure within lapseWindow of the first counts as an outage.
	lapseWindow = 10 * time.Second
)

// Up reports whether marks are being sent to Redis.
func (c *Cache) Up() bool { return c != nil && c.up.Load() }

// Errors returns how many calls to Redis have failed, probes aside.
func (c *Cache) Errors() uint64 {
	if c == nil {
		return 0
	}
	return c.errors.Load()
}

// report counts a failed call and leaves Redis alone until a probe passes. A
// failure after the caller's own ctx has ended says nothing about Redis.
func (c *Cache) report(ctx context.Context, err error) {
	if deadline, ok := ctx.Deadline(); ctx.Err() != nil || ok && !time.Now().Before(deadline) {
		return
	}
	c.errors.Add(1)
	if !errors.Is(err, errNoTurn) && c.up.CompareAndSwap(true, false) {
		c.outages <- err // never blocks: watch takes it before setting up again
	}
}

// watch pings Redis while it is up and probes it while it is away.
func (c *Cache) watch(ctx context.Context) {
	log := newOutageLog(c.log)
	var lastFailure time.Time
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			if err := c.eachMaster(ctx, ping); err != nil {
				c.report(ctx, err)
			}
			timer.Reset(pingInterval)
		case err := <-c.outages:
			// A timeout may be this machine's doing, and a slot's move is brief.
			// The probe follows either at once, and a lone one is no outage
			// unless the probe fails too.
			if brief := isTimeout(err) || c.cluster() && isResharding(err); !brief {
				log.away(c.diagnose(err), err)
				pause(ctx, probeInterval)
			} else if time.Since(lastFailure) < lapseWindow {
				log.away(c.diagnose(err), err)
			}
			if !c.probeUntilUsable(ctx, log) {
				return
			}
			log.back()
			lastFailure = time.Now()
			c.up.Store(true)
		}
	}
}

func (c *Cache) probeUntilUsable(ctx context.Context, log *outageLog) bool {
	digests := make([]uint64, probeSize)
	source := rand.NewPCG(0, 0)
	for i := range digests {
		digests[i] = source.Uint64()
	}
	for ctx.Err() == nil {
		m, err := c.mark(ctx, probeSpace, digests, c.probeStore)
		if err == nil {
			m.Release()
			return true
		}
		if ctx.Err() == nil {
			log.away(c.diagnose(err), err)
		}
		if cluster, ok := c.client.(*redis.ClusterClient); ok {
			cluster.ReloadState(ctx) // a dead master cannot redirect us to its successor
		}
		pause(ctx, probeInterval)
	}
	return false
}

// outageLog writes one line as an outage begins and one as it ends. The limit
// keeps a flapping Redis from filling the log.
type outageLog struct {
	log    *zap.Logger
	limit  *rate.Limiter
	warned bool
}

func newOutageLog(log *zap.Logger) *outageLog {
	return &outageLog{log: log, limit: rate.NewLimiter(rate.Every(time.Minute), 3)}
}

func (o *outageLog) away(diagnosis string, err error) {
	if !o.warned && o.limit.Allow() {
		o.warned = true
		o.log.Warn(diagnosis+"; carrying on without it, more slowly", zap.Error(err))
	}
}

func (o *outageLog) back() {
	if o.warned {
		o.warned = false
		o.log.Info("Redis is back")
	}
}

// diagnose names the cause of a failure and, where there is one, the fix.
func (c *Cache) diagnose(err error) string {
	var certificate *tls.CertificateVerificationError
	switch {
	case redis.IsAuthError(err):
		return "Redis refused the credentials: check the user and password in redis.url"
	case redis.IsPermissionError(err), redis.HasErrorPrefix(err, "The user executing the script"),
		redis.HasErrorPrefix(err, "ACL failure"):
		return "Redis denied a command or key: give the user the ACL rules in docs/redis.md"
	case redis.IsOOMError(err):
		return "Redis is out of memory: raise its maxmemory or lower redis.max_memory"
	case c.cluster() && isResharding(err):
		return "Redis Cluster is moving slots"
	case redis.HasErrorPrefix(err, "CROSSSLOT"), isResharding(err):
		return "Redis is a cluster: set redis.mode to cluster"
	case errors.As(err, &certificate):
		return "Redis's certificate is not trusted: check redis.tls.ca_file and redis.tls.server_name"
	case isTimeout(err):
		return "Redis did not answer within redis.timeout"
	}
	return "Redis is unavailable"
}

func isResharding(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	return moved || asked || redis.IsTryAgainError(err)
}

func isTimeout(err error) bool {
	var netErr net.Error
	return errors.As(err, &netErr) && netErr.Timeout()
}

// failed reports whether err is more than an empty reply.
func failed(err error) bool { return err != nil && !errors.Is(err, redis.Nil) }

// within calls f with a deadline of timeout from now.
func within[T any](ctx context.Context, timeout time.Duration, f func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return f(ctx)
}

// pause waits for d and reports whether ctx outlasted it.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
