package connections

import (
	"strings"
	"testing"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// addRedisUser runs the nth ACL command of the manual on each server.
func addRedisUser(t *testing.T, n int, servers ...*testservers.Redis) {
	t.Helper()
	var command []any
	for word := range strings.FieldsSeq(documented(t, "redis.md", `(?m)^ACL SETUSER .*`)[n][0]) {
		command = append(command, strings.Replace(word, "PASSWORD", password, 1))
	}
	for _, server := range servers {
		must(t, server.Client.Do(t.Context(), command...).Err())
	}
}

func TestEachRedisModeMarksOverTLSAndAWrongPasswordOnlySlows(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	options := testservers.RedisOptions{TLS: ca, Password: "admin", Args: []string{"--tls-auth-clients", "yes"}}
	for mode, start := range map[string]func(*testing.T) (address string){
		"standalone": func(t *testing.T) string {
			server := testservers.NewRedis(t, options)
			addRedisUser(t, 0, server)
			return server.TLSAddr
		},
		"sentinel": func(t *testing.T) string {
			servers := testservers.Own(t, testservers.StartRedisSentinel, options)
			addRedisUser(t, 0, servers.Nodes...)
			addRedisUser(t, 1, servers.Sentinel)
			return servers.Sentinel.TLSAddr + "?master_name=" + testservers.SentinelMaster
		},
		"cluster": func(t *testing.T) string {
			cluster := testservers.Own(t, testservers.StartRedisCluster, options)
			addRedisUser(t, 0, cluster.Nodes...)
			return cluster.Nodes[0].TLSAddr
		},
	} {
		t.Run(mode, func(t *testing.T) {
			address, env := start(t), newEnv(t, harness.Options{SQL: table})
			env.Set("redis", map[string]any{"mode": mode, "timeout": "30s", "url": "rediss://" + login(password) + "@" + address,
				"tls": map[string]any{"ca_file": ca.File, "cert_file": ca.Client.CertFile, "key_file": ca.Client.KeyFile}})
			m := startMember(t, env)
			env.Produce(ids(1, 10)...)
			env.WaitCommitted()
			env.Produce(ids(4, 20)...)
			m.waitPage("/metrics", `oncesink_redis_keys_total\{result="seen".*\} 7\n`)
			env.WaitRows("select count(*) from t", "20")
			m.Stop()

			env.Set("redis.url", "rediss://"+login(wrongPassword)+"@"+address)
			m = startMember(t, env)
			env.Produce(ids(11, 30)...)
			env.WaitRows("select count(*) from t", "30")
			m.waitPage("/metrics", `oncesink_redis_up 0`)
			m.wantOneLine(`"level":"warn"`)
			m.wantOneLine("Redis refused the credentials")
		})
	}
}
