package testservers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// SentinelMaster is the name under which the sentinel knows the master.
const SentinelMaster = "marks"

// RedisSentinel is a master and a replica, watched by one sentinel that fails
// over when the master is silent for a second.
type RedisSentinel struct {
	// Sentinel needs no password. With the TLS option, it names TLS ports.
	Sentinel *Redis
	// Nodes holds the first master, then its replica.
	Nodes []*Redis
}

// StartRedisSentinel starts the three servers, and waits until a failover can work.
func StartRedisSentinel(ctx context.Context, options RedisOptions) (_ *RedisSentinel, err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	s := &RedisSentinel{}
	defer closeOnError(&err, s.Close)
	conf := "repl-diskless-sync-delay 0\n"
	for range 2 {
		node, err := startLocalRedis(ctx, options, conf)
		if err != nil {
			return nil, err
		}
		s.Nodes = append(s.Nodes, node)
		conf += fmt.Sprintf("replicaof %s %d\n", loopback, node.peerPort)
	}
	// The sentinel learns of replicas at its start, and then only every ten seconds.
	err = Poll(ctx, func(ctx context.Context) error {
		return expectLine(s.Nodes[1].Client.Info(ctx, "replication"), "master_link_status:up")
	})
	if err != nil {
		return nil, err
	}
	conf = fmt.Sprintf(`sentinel monitor %[1]s %[2]s %[3]d 1
sentinel down-after-milliseconds %[1]s 1000
sentinel failover-timeout %[1]s 3000
`, SentinelMaster, loopback, s.Nodes[0].peerPort)
	if options.Password != "" {
		conf += fmt.Sprintf("sentinel auth-pass %s %q\n", SentinelMaster, options.Password)
	}
	s.Sentinel, err = startLocalRedis(ctx, RedisOptions{Program: options.Program, TLS: options.TLS, Args: []string{"--sentinel"}}, conf)
	if err != nil {
		return nil, err
	}
	return s, Poll(ctx, func(ctx context.Context) error {
		replicas := redis.NewMapStringStringSliceCmd(ctx, "sentinel", "replicas", SentinelMaster)
		if err := s.Sentinel.Client.Process(ctx, replicas); err != nil {
			return err
		}
		if len(replicas.Val()) == 0 || replicas.Val()[0]["master-link-status"] != "ok" {
			return errors.New("the sentinel has not seen the replica")
		}
		return nil
	})
}

// Master returns the node that the sentinel now calls the master.
func (s *RedisSentinel) Master(ctx context.Context) (*Redis, error) {
	addr, err := s.Sentinel.Client.Do(ctx, "sentinel", "get-master-addr-by-name", SentinelMaster).StringSlice()
	if err != nil {
		return nil, err
	}
	for _, node := range s.Nodes {
		if strconv.Itoa(node.peerPort) == addr[1] {
			return node, nil
		}
	}
	return nil, fmt.Errorf("the master, %s, is not one of the nodes", net.JoinHostPort(addr[0], addr[1]))
}

// Failover swaps the master and the replica, both running, and waits for the new master.
func (s *RedisSentinel) Failover(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	old, err := s.Master(ctx)
	if err != nil {
		return err
	}
	return Poll(ctx, func(ctx context.Context) error {
		if master, err := s.Master(ctx); err != nil || master != old {
			return err
		}
		// This is refused while a failover runs, or until the replica is fit.
		err := s.Sentinel.Client.Do(ctx, "sentinel", "failover", SentinelMaster).Err()
		return errors.Join(errors.New("the master has not changed"), err)
	})
}

// Close stops the three servers.
func (s *RedisSentinel) Close() error {
	var err error
	if s.Sentinel != nil {
		err = s.Sentinel.Close()
	}
	return errors.Join(err, closeAll(s.Nodes, (*Redis).Close))
}

// expectLine fails unless a reply in the format of INFO holds the line.
func expectLine(reply *redis.StringCmd, line string) error {
	if reply.Err() != nil || strings.Contains(reply.Val(), line+"\r\n") {
		return reply.Err()
	}
	return fmt.Errorf("redis does not report %s", line)
}
