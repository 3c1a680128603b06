package testservers

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// RedisOptions shapes a Redis server. The zero value suits tests.
type RedisOptions struct {
	// Local runs a local program even where Docker answers. Faults need it.
	Local bool
	// Args are extra server arguments, such as "--maxmemory", "2mb".
	Args []string
	// Program chooses the build, such as ValkeyServer. It implies Local.
	Program *Program
}

// Redis is a running server. It saves nothing, so it restarts empty.
type Redis struct {
	*Process
	// Addr is the host and port.
	Addr string
	// URL reaches database 0.
	URL string

	stop func() error
}

// StartRedis starts an empty server. The context bounds only the start.
func StartRedis(ctx context.Context, options RedisOptions) (*Redis, error) {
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

	s := &Redis{Process: p, Addr: Addr(port), URL: "redis://" + Addr(port) + "/0", stop: p.close}
	if err := p.writeFiles(map[string]string{"redis.conf": conf}); err != nil {
		return nil, err
	}
	p.argv = slices.Concat([]string{server, p.path("redis.conf"), "--bind", loopback, "--save", "", "--port", strconv.Itoa(port)}, options.Args)
	p.ready = s.ping
	return s, p.Restart(ctx)
}

// ping succeeds on any answer but "loading": a demand for a password will do.
func (s *Redis) ping(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Addr)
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

// Close stops the server.
func (s *Redis) Close() error { return s.stop() }
