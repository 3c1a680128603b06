package dedupe

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"oncesink/config"
	"oncesink/test/testservers"
)

const password = "hunter2"

// addUser runs the nth ACL command of the manual on each server.
func addUser(t *testing.T, n int, servers ...*testservers.Redis) {
	t.Helper()
	manual, err := os.ReadFile("../docs/redis.md")
	must(t, err)
	var command []any
	for word := range strings.FieldsSeq(regexp.MustCompile(`(?m)^ACL SETUSER .*`).FindAllString(string(manual), -1)[n]) {
		command = append(command, strings.Replace(word, "PASSWORD", password, 1))
	}
	for _, server := range servers {
		must(t, server.Client.Do(t.Context(), command...).Err())
	}
}

// deployment is a Redis in some mode, reached by TLS as the manual's user.
type deployment struct {
	cfg      config.Redis
	masters  []*testservers.Redis
	sentinel *testservers.RedisSentinel
	cluster  *testservers.RedisCluster
}

func deploy(t *testing.T, mode config.RedisMode, program *testservers.Program) (d deployment) {
	t.Helper()
	running := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, running) })
	ca, err := testservers.NewCA(t.TempDir())
	must(t, err)
	options := testservers.RedisOptions{Program: program, TLS: ca, Password: "admin", Args: []string{"--tls-auth-clients", "yes"}}
	var address string
	switch mode {
	case config.RedisStandalone:
		server := testservers.NewRedis(t, options)
		addUser(t, 0, server)
		d.masters = []*testservers.Redis{server}
		address = server.TLSAddr + "/3"
	case config.RedisSentinel:
		d.sentinel = testservers.Own(t, testservers.StartRedisSentinel, options)
		addUser(t, 0, d.sentinel.Nodes...)
		addUser(t, 1, d.sentinel.Sentinel)
		d.masters = d.sentinel.Nodes[:1]
		address = d.sentinel.Sentinel.TLSAddr + "?master_name=" + testservers.SentinelMaster
	case config.RedisCluster:
		d.cluster = testservers.Own(t, testservers.StartRedisCluster, options)
		addUser(t, 0, d.cluster.Nodes...)
		d.masters = d.cluster.Nodes
		address = d.cluster.Nodes[0].TLSAddr
	}
	d.cfg = settings("rediss://oncesink:" + password + "@" + address)
	d.cfg.Mode = mode
	d.cfg.TLS = &config.TLS{CAFile: ca.File, CertFile: ca.Client.CertFile, KeyFile: ca.Client.KeyFile}
	return d
}

func TestEveryModeWorksWithTLSAndTheDocumentedACL(t *testing.T) {
	for server, program := range map[string]*testservers.Program{"redis": &testservers.RedisServer, "valkey": &testservers.ValkeyServer} {
		for _, mode := range []config.RedisMode{config.RedisStandalone, config.RedisSentinel, config.RedisCluster} {
			t.Run(fmt.Sprint(server, " ", mode), func(t *testing.T) {
				cfg := deploy(t, mode, program).cfg
				c, logs := open(t, cfg)
				other, _ := open(t, cfg)
				checkSeenAndNew(t, c, "orders")
				checkWaiting(t, c, other)
				digest := randomDigests(1, 1)
				age(t, c, "orders", digest[0], c.store.ttl)
				if !mustMark(t, c, "orders", digest).Seen[0] {
					t.Error("a mark was lost with its slice's retirement")
				}
				must(t, c.Ping(t.Context()))
				info, err := c.Info(t.Context())
				must(t, err)
				if info.Server != server || info.Version == "" || info.Mode != string(mode) || info.MemoryUsed == 0 || info.Eviction != "noeviction" {
					t.Errorf("info: %+v", info)
				}
				checkLog(t, logs)

				wrongPassword, untrusted := cfg, cfg
				wrongPassword.URL = config.Secret(strings.Replace(string(cfg.URL), password, password+"0", 1))
				checkRefused(t, wrongPassword, "refused the credentials")
				untrusted.TLS = nil
				checkRefused(t, untrusted, "certificate is not trusted")
			})
		}
	}
}

func checkRefused(t *testing.T, cfg config.Redis, message string) {
	t.Helper()
	c, logs := open(t, cfg)
	if c.Mark(t.Context(), "orders", randomDigests(0, 100)) != nil {
		t.Fatal("got an answer")
	}
	checkLog(t, logs, message)
	if said := fmt.Sprint(logs.All()[0].ContextMap(), c.Ping(t.Context())); strings.Contains(said, password) {
		t.Fatalf("the password is in %s", said)
	}
}

func TestMarksFollowASentinelFailover(t *testing.T) {
	for name, fault := range map[string]func(*testservers.Process) error{
		"killed": (*testservers.Process).Kill,
		"frozen": (*testservers.Process).Freeze,
	} {
		t.Run(name, func(t *testing.T) {
			d := deploy(t, config.RedisSentinel, nil)
			d.cfg.Timeout = time.Second
			c, _ := open(t, d.cfg)
			awaitMarks(t, c)
			testservers.Eventually(t, "the marks on the replica", func() bool {
				return len(d.sentinel.Nodes[1].Client.Keys(t.Context(), "*:current").Val()) > 200
			})
			must(t, fault(d.sentinel.Nodes[0].Process))
			if m := awaitMarks(t, c); countSeen(m) != len(m.Seen) {
				t.Fatalf("%d of %d marks are on the new master", countSeen(m), len(m.Seen))
			}
		})
	}
}

func TestMarksSpreadOverAClusterAndSurviveResharding(t *testing.T) {
	d := deploy(t, config.RedisCluster, nil)
	c, _ := open(t, d.cfg)
	digests := randomDigests(11, 2000)
	space := mustMark(t, c, "orders", digests).space
	for i, node := range d.cluster.Nodes {
		if node.Client.DBSize(t.Context()).Val() < shards/8 {
			t.Errorf("node %d has too few of the slices", i)
		}
	}

	// All go to the node with the highest epoch. Slots moved in several directions
	// faster than gossip spreads can leave the nodes at odds for good.
	var resharding errgroup.Group
	done := make(chan struct{})
	resharding.Go(func() error {
		defer close(done)
		for _, stem := range append(c.store.groups[:], space.control) {
			slot := int(d.cluster.Nodes[0].Client.ClusterKeySlot(t.Context(), stem).Val())
			if err := d.cluster.Reshard(t.Context(), slot, slot, len(d.cluster.Nodes)-1); err != nil {
				return err
			}
		}
		return nil
	})
	seed := uint64(100)
	testservers.Eventually(t, "an answer after the resharding", func() bool {
		seed++
		m := c.Mark(t.Context(), "orders", append(randomDigests(seed, 500), digests...))
		m.Release()
		if m != nil && countSeen(m) != len(digests) {
			t.Errorf("%d seen, want %d", countSeen(m), len(digests))
		}
		select {
		case <-done:
			return m != nil
		default:
			return false
		}
	})
	must(t, resharding.Wait())
}

func TestAClusterTakenForOneServerIsNamed(t *testing.T) {
	cfg := deploy(t, config.RedisCluster, nil).cfg
	cfg.Mode = config.RedisStandalone
	checkRefused(t, cfg, "set redis.mode to cluster")
}

func TestAnAnswerLostOnTheWireIsAskedForAgain(t *testing.T) {
	server := testservers.NewRedis(t, testservers.RedisOptions{})
	proxy := testservers.NewProxy(t, server.Addr)
	c, _ := open(t, settings(proxy.URL(server.URL)))
	mustMark(t, c, "orders", storedAs(c, "orders", 0x414141414141_00))
	cut := proxy.CutAfter("\r\nAAAAAABBBBBB\r\n")
	m := mustMark(t, c, "orders", storedAs(c, "orders", 0x414141414141_00, 0x424242424242_00))
	select {
	case <-cut:
	default:
		t.Fatal("the connection was not cut")
	}
	if !m.Seen[0] || m.Seen[1] {
		t.Fatalf("seen: %v", m.Seen)
	}
}

func TestABadURLIsRefusedWithoutBeingQuoted(t *testing.T) {
	for _, mode := range []config.RedisMode{config.RedisStandalone, config.RedisSentinel, config.RedisCluster} {
		for _, url := range []string{
			"redis://:hunter2%zz@127.0.0.1", "redis://:1/hunter2@127.0.0.1", "redis://:1#hunter2@127.0.0.1",
			"redis://:1?hunter2@127.0.0.1", "hunter2://127.0.0.1", "redis://127.0.0.1?hunter2=1", "hunter2",
		} {
			cfg := settings(url)
			cfg.Mode = mode
			if _, err := Open(cfg, zap.NewNop()); err == nil || strings.Contains(err.Error(), password) {
				t.Errorf("%s %s: %v", mode, url, err)
			}
		}
	}
}

func TestWithNoURLEveryMethodWorks(t *testing.T) {
	c, _ := open(t, config.Redis{})
	m := c.Mark(t.Context(), "orders", []uint64{1})
	m.Wait(t.Context())
	m.Release()
	info, err := c.Info(t.Context())
	if c != nil || m != nil || c.Up() || c.Errors() != 0 || c.Ping(t.Context()) != nil || info != (Info{}) || err != nil {
		t.Fatal("an absent Redis did something")
	}
}
