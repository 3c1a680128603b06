package testservers

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
)

const countRows = "SELECT count(*)::text FROM t"

func expectRows(t *testing.T, url string, want int) {
	t.Helper()
	if got := query(t, url, countRows); got != strconv.Itoa(want) {
		t.Fatalf("the table has %s rows, want %d", got, want)
	}
}

// expectSilence fails unless the connection gives no answer for a moment.
func expectSilence(t *testing.T, conn *pgx.Conn) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if err := conn.Ping(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a ping gave %v, want a timeout", err)
	}
}

func newCA(t *testing.T) *CA {
	t.Helper()
	ca, err := NewCA(t.TempDir())
	must(t, err)
	return ca
}

func TestPostgresKeepsCommittedRowsThroughFreezeAndKill(t *testing.T) {
	t.Parallel()
	server := NewPostgres(t, PostgresOptions{Durable: true})
	must(t, server.Exec(t.Context(), "CREATE TABLE t AS SELECT 1"))
	conn := connect(t, server.URL)
	must(t, server.Freeze())
	expectSilence(t, conn)
	must(t, server.Thaw())
	expectRows(t, server.URL, 1)

	conn = connect(t, server.URL)
	must(t, server.Kill())
	if conn.Ping(t.Context()) == nil {
		t.Fatal("a backend outlived the kill")
	}
	must(t, server.Restart(t.Context()))
	expectRows(t, server.URL, 1)
	must(t, server.Freeze()) // Close must cope with this
}

func TestPromotingALaggingReplicaLosesTheLastCommits(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	primary := NewPostgres(t, PostgresOptions{})
	replica := Own(t, StartReplica, primary)
	replica.Lag()
	must(t, primary.Exec(ctx, "CREATE TABLE t AS SELECT 1"))
	must(t, replica.CatchUp(ctx))
	replica.Lag()
	must(t, primary.Exec(ctx, "INSERT INTO t VALUES (2), (3)"))
	must(t, replica.Promote(ctx))
	must(t, replica.Exec(ctx, "INSERT INTO t VALUES (4)"))
	expectRows(t, replica.URL, 2)

	next := Own(t, StartReplica, replica.Postgres)
	must(t, next.CatchUp(ctx))
	expectRows(t, next.URL, 2)
}

func TestProxyCutsAroundACommit(t *testing.T) {
	t.Parallel()
	url := Database(t)
	proxy := NewProxy(t, sharedPostgres.get(t).Addr)
	_, err := connect(t, url).Exec(t.Context(), "CREATE TABLE t (n int)")
	must(t, err)
	for rows, cut := range []func(string) <-chan struct{}{proxy.CutBefore, proxy.CutAfter} {
		sprung := cut("COMMIT\x00")
		err := pgx.BeginFunc(t.Context(), connect(t, proxy.URL(url)), func(tx pgx.Tx) error {
			_, err := tx.Exec(t.Context(), "INSERT INTO t VALUES (1)")
			return err
		})
		if err == nil {
			t.Fatal("the client got the answer to its commit")
		}
		<-sprung
		// The lock waits for the cut transaction to end, one way or the other.
		_, err = connect(t, url).Exec(t.Context(), "BEGIN; LOCK t; COMMIT")
		must(t, err)
		expectRows(t, url, rows)
	}
}

func TestProxyDelaysStallsAndRefuses(t *testing.T) {
	t.Parallel()
	proxy := NewProxy(t, sharedPostgres.get(t).Addr)
	url := proxy.URL(Database(t))
	conn := connect(t, url)
	proxy.SetLatency(time.Hour)
	expectSilence(t, conn)
	proxy.SetLatency(0)

	conn = connect(t, url)
	proxy.Stall()
	expectSilence(t, conn)
	proxy.Resume()

	conn = connect(t, url)
	proxy.Refuse()
	if _, err := pgx.Connect(t.Context(), url); err == nil || conn.Ping(t.Context()) == nil {
		t.Fatal("a refusing proxy served a connection")
	}
	proxy.Resume()
	must(t, connect(t, url).Ping(t.Context()))
}

func TestProxyFollowsANewUpstream(t *testing.T) {
	t.Parallel()
	first, second := NewRedis(t, RedisOptions{}), NewRedis(t, RedisOptions{})
	proxy := NewProxy(t, first.Addr)
	client := redisClient(t, proxy.URL(first.URL))
	must(t, client.Ping(t.Context()).Err())
	proxy.SetUpstream(second.Addr)
	must(t, client.Set(t.Context(), "k", 1, 0).Err())
	must(t, second.Client.Get(t.Context(), "k").Err())
}

func TestPostgresVerifiesClientCertificates(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	server := NewPostgres(t, PostgresOptions{TLS: ca, HBA: "hostssl all all all cert"})
	must(t, server.Exec(t.Context(), "CREATE USER "+ClientName))
	url := fmt.Sprintf("postgres://%s@%s/postgres?sslmode=verify-full&sslrootcert=%s", ClientName, server.Addr, ca.File)
	if _, err := pgx.Connect(t.Context(), url); err == nil {
		t.Error("a client with no certificate got in")
	}
	must(t, connect(t, url+"&sslcert="+ca.Client.CertFile+"&sslkey="+ca.Client.KeyFile).Ping(t.Context()))
}

func TestSentinelFailsOverOnRequestAndOnAKill(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	for _, fault := range []func(*RedisSentinel) error{
		func(s *RedisSentinel) error { return s.Failover(t.Context()) },
		func(s *RedisSentinel) error { return s.Nodes[0].Kill() },
	} {
		s := Own(t, StartRedisSentinel, RedisOptions{TLS: ca, Password: "secret"})
		client := redis.NewFailoverClient(&redis.FailoverOptions{
			MasterName: SentinelMaster, SentinelAddrs: []string{s.Sentinel.TLSAddr}, Password: "secret", TLSConfig: ca.ClientConfig(),
		})
		must(t, fault(s))
		Eventually(t, "the replica to become the master", func() bool {
			master, _ := s.Master(t.Context())
			return master == s.Nodes[1]
		})
		must(t, client.Set(t.Context(), "k", 1, 0).Err())
		must(t, s.Nodes[1].Client.Get(t.Context(), "k").Err())
		must(t, client.Close())
	}
}

func TestReshardingMovesKeysWithTheirSlots(t *testing.T) {
	t.Parallel()
	ctx, ca := t.Context(), newCA(t)
	cluster := Own(t, StartRedisCluster, RedisOptions{TLS: ca, Password: "secret"})
	client := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{cluster.Nodes[0].TLSAddr}, Password: "secret", TLSConfig: ca.ClientConfig(),
	})
	defer client.Close()
	must(t, client.Set(ctx, "k", 1, 0).Err())
	slot := int(client.ClusterKeySlot(ctx, "k").Val())
	to := (cluster.Owner(slot) + 1) % len(cluster.Nodes)
	must(t, cluster.Reshard(ctx, slot-5, slot+5, to))
	must(t, cluster.Nodes[to].Client.Get(ctx, "k").Err())
	must(t, client.Get(ctx, "k").Err())
}

func TestFrozenServersEndWithAKilledParent(t *testing.T) {
	t.Parallel()
	const role = "ONCESINK_TEST_DOOMED_PARENT"
	if os.Getenv(role) != "" {
		for _, p := range []*Process{NewPostgres(t, PostgresOptions{}).Process, NewRedis(t, RedisOptions{}).Process} {
			must(t, p.Freeze())
			fmt.Println(p.Dir, strings.Trim(fmt.Sprint(p.PIDs()), "[]"))
		}
		_, _ = fmt.Scanln()
		return
	}
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), role+"=1")
	_, err := parent.StdinPipe()
	must(t, err)
	stdout, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	var servers [][]string
	for lines := bufio.NewScanner(stdout); len(servers) < 2 && lines.Scan(); {
		servers = append(servers, strings.Fields(lines.Text()))
	}
	must(t, parent.Process.Kill())
	_ = parent.Wait()
	if len(servers) != 2 {
		t.Fatalf("the parent reported %q", servers)
	}
	for _, fields := range servers {
		for _, field := range fields[1:] {
			pid, err := strconv.Atoi(field)
			must(t, err)
			Eventually(t, "process "+field+" to end", func() bool { return !running(pid) })
		}
		Eventually(t, fields[0]+" to be removed", func() bool {
			_, err := os.Stat(fields[0])
			return os.IsNotExist(err)
		})
	}
}

func TestAServerThatExitsReportsItsLog(t *testing.T) {
	t.Parallel()
	_, err := StartRedis(t.Context(), RedisOptions{Local: true, Args: []string{"--no-such-setting", "1"}})
	if err == nil || !strings.Contains(err.Error(), "no-such-setting") {
		t.Fatalf("got %v", err)
	}
}

func TestAPortIsHandedOutOnce(t *testing.T) {
	port, err := FreePort()
	must(t, err)
	if reserve(Addr(port)) == nil {
		t.Error("the port was reserved twice")
	}
	listener, err := net.Listen("tcp", Addr(port))
	must(t, err)
	must(t, listener.Close())
}
