package dedupe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"go.uber.org/zap"

	"oncesink/config"
)

// newClient builds the client for cfg.Mode. Every call on it has a deadline,
// which ContextTimeoutEnabled extends to the socket. One retry covers a pooled
// connection that the server has closed; longer trouble is left to the probe.
func newClient(cfg config.Redis) (redis.UniversalClient, error) {
	raw := string(cfg.URL)
	u, err := url.Parse(raw)
	// An @ after the host is the end of a password that was cut short, and
	// whose start would be dialled, and logged, as the address.
	if err != nil || strings.Contains(u.Path+u.Fragment, "@") && u.Scheme != "unix" {
		return nil, badURL("redis://USER:PASSWORD@HOST:6379")
	}
	secure, err := tlsConfig(cfg.TLS, u.Scheme)
	if err != nil {
		return nil, err
	}
	noNotifications := &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}

	switch cfg.Mode {
	case config.RedisCluster:
		o, err := redis.ParseClusterURL(raw)
		if err != nil {
			return nil, badURL("redis://USER:PASSWORD@HOST:6379?addr=HOST2:6379")
		}
		o.TLSConfig, o.ContextTimeoutEnabled, o.DialerRetries = secure, true, 1
		o.DialTimeout, o.ReadTimeout, o.WriteTimeout = cfg.Timeout, cfg.Timeout, cfg.Timeout
		o.Protocol, o.DisableIdentity, o.MaintNotificationsConfig = 2, true, noNotifications
		return redis.NewClusterClient(o), nil

	case config.RedisSentinel:
		o, err := redis.ParseFailoverURL(raw)
		if err != nil || o.MasterName == "" {
			return nil, badURL("redis://USER:PASSWORD@SENTINEL:26379/0?master_name=NAME&addr=SENTINEL2:26379")
		}
		if o.Username == "" && o.Password == "" {
			o.Username, o.Password = o.SentinelUsername, o.SentinelPassword
		}
		o.TLSConfig, o.ContextTimeoutEnabled, o.DialerRetries = secure, true, 1
		o.DialTimeout, o.ReadTimeout, o.WriteTimeout = cfg.Timeout, cfg.Timeout, cfg.Timeout
		o.Protocol, o.DisableIdentity, o.MaxRetries = 2, true, 1
		return redis.NewFailoverClient(o), nil

	default:
		o, err := redis.ParseURL(raw)
		if err != nil {
			return nil, badURL("redis://USER:PASSWORD@HOST:6379/0")
		}
		o.TLSConfig, o.ContextTimeoutEnabled, o.DialerRetries = secure, true, 1
		o.DialTimeout, o.ReadTimeout, o.WriteTimeout = cfg.Timeout, cfg.Timeout, cfg.Timeout
		o.Protocol, o.DisableIdentity, o.MaxRetries, o.MaintNotificationsConfig = 2, true, 1, noNotifications
		return redis.NewClient(o), nil
	}
}

// badURL leaves out the parser's error, which quotes the URL.
func badURL(form string) error {
	return errors.New("redis.url must look like " + form +
		" for this redis.mode (rediss:// for TLS), with special characters in the password percent-encoded")
}

// tlsConfig sets no server name of its own, so that each node of a cluster is
// verified against the address at which it is dialled.
func tlsConfig(settings *config.TLS, scheme string) (*tls.Config, error) {
	if settings == nil {
		if scheme != "rediss" {
			return nil, nil
		}
		settings = &config.TLS{}
	}
	built, err := settings.Build()
	if err != nil {
		return nil, fmt.Errorf("redis.tls: %w", err)
	}
	return built, nil
}

// go-redis has one logger for the process. It goes to the newest open Cache.
var (
	clientLog        atomic.Pointer[zap.Logger]
	installClientLog = sync.OnceFunc(func() { redis.SetLogger(debugLogger{}) })
)

func routeClientLog(log *zap.Logger) {
	clientLog.Store(log)
	installClientLog()
}

type debugLogger struct{}

func (debugLogger) Printf(_ context.Context, format string, args ...any) {
	if log := clientLog.Load(); log != nil {
		log.Sugar().Debugf(format, args...)
	}
}
