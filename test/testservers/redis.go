package testservers

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

// RedisOptions shapes a Redis server. The zero value suits tests.
type RedisOptions struct {
	// Local runs a local program even where Docker answers. Faults need it.
	Local bool
	// Args are extra server arguments, such as "--maxmemory", "2mb".
	Args []string
	// Program chooses the build, such as ValkeyServer. It implies Local.
	Program *Program
	// Password is the default user's. The URLs leave it out. It implies Local.
	Password string
	// TLS opens a second port, which servers also use among themselves. A client
	// certificate is optional there, unless Args say otherwise. It implies Local.
	TLS *CA
}

// Redis is a running server. It saves nothing, so it restarts empty.
type Redis struct {
	*Process
	// Addr is the host and port.
	Addr string
	// URL reaches database 0.
	URL string
	// TLSAddr is the host and port for TLS, where that was asked for.
	TLSAddr string
	// Client is logged in on the plain port, for commands that inspect or break the server.
	Client *redis.Client

	peerPort int // the port that other servers use
	stop     func() error
}

// StartRedis starts an empty server. The context bounds only the start.
func StartRedis(ctx context.Context, options RedisOptions) (*Redis, error) {
	local := options.Local || options.Program != nil || options.Password != "" || options.TLS != nil
	if !local && dockerAnswers() {
		return startRedisContainer(ctx, options)
	}
	return startLocalRedis(ctx, options, "")
}

// startLocalRedis starts a server with a configuration file, which it may rewrite.
func startLocalRedis(ctx context.Context, options RedisOptions, conf string) (_ *Redis, err error) {
	program := RedisServer
	if options.Program != nil {
		program = *options.Program
	}
	server, err := program.Path(ctx)
	if err != nil {
		return nil, err
	}
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	p, err := newProcess("redis", nil, syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	defer closeOnError(&err, p.close)

	s := &Redis{Process: p, peerPort: port, stop: p.close}
	if options.Password != "" {
		conf += fmt.Sprintf("requirepass %[1]q\nmasterauth %[1]q\n", options.Password)
	}
	if ca := options.TLS; ca != nil {
		if s.peerPort, err = FreePort(); err != nil {
			return nil, err
		}
		s.TLSAddr = Addr(s.peerPort)
		conf += fmt.Sprintf(redisTLSConf, s.peerPort, ca.File, ca.Server.CertFile, ca.Server.KeyFile)
	}
	if err := p.writeFiles(map[string]string{"redis.conf": conf}); err != nil {
		return nil, err
	}
	p.argv = slices.Concat([]string{server, p.path("redis.conf"), "--bind", loopback, "--save", "", "--port", strconv.Itoa(port)}, options.Args)
	p.ready = func(ctx context.Context) error { return pingRedis(ctx, Addr(port)) }
	if err := p.Restart(ctx); err != nil {
		return nil, err
	}
	s.reach(port, options.Password)
	return s, nil
}

const redisTLSConf = `tls-port %d
tls-ca-cert-file %q
tls-cert-file %q
tls-key-file %q
tls-auth-clients optional
tls-replication yes
tls-cluster yes
`

// reach fills in the ways to reach a server that listens on the port.
func (s *Redis) reach(port int, password string) {
	s.Addr, s.URL = Addr(port), "redis://"+Addr(port)+"/0"
	s.Client = redis.NewClient(&redis.Options{Addr: s.Addr, Password: password, Protocol: 2, ReadTimeout: time.Minute})
}

// pingRedis succeeds on any answer but "loading": a demand for a password will do.
func pingRedis(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := fmt.Fprint(conn, "PING\r\n"); err != nil {
		return err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if strings.HasPrefix(reply, "-LOADING") {
		return fmt.Errorf("redis answered %q", reply)
	}
	return err
}

// MarksMemory returns the bytes of every key in database 0, by MEMORY USAGE,
// but for the locks and receipts that last two seconds.
func (s *Redis) MarksMemory(ctx context.Context) (total int64, err error) {
	keys, err := s.Client.Keys(ctx, "*").Result()
	if err != nil {
		return 0, err
	}
	pipe := s.Client.Pipeline()
	var usages []*redis.IntCmd
	for _, key := range keys {
		if !strings.Contains(key, ":lock:") && !strings.Contains(key, ":receipt:") {
			usages = append(usages, pipe.MemoryUsage(ctx, key, 0))
		}
	}
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) { // a key may have expired
		return 0, err
	}
	for _, usage := range usages {
		total += usage.Val()
	}
	return total, nil
}

// Close stops the server.
func (s *Redis) Close() error { return errors.Join(s.Client.Close(), s.stop()) }
