package connections

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"oncesink/config"
	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// startRegistry serves one Avro schema over TLS. Its refusals repeat what was sent, as a careless proxy's do.
func startRegistry(t *testing.T, ca *testservers.CA) *httptest.Server {
	return serveTLS(t, ca, func(w http.ResponseWriter, r *http.Request) {
		if name, secret, _ := r.BasicAuth(); name != user || secret != password {
			http.Error(w, fmt.Sprintf(`{"error_code":401,"message":%q}`, secret+r.Header.Get("Authorization")), http.StatusUnauthorized)
			return
		}
		if r.URL.Path != "/schemas/ids/1" {
			http.NotFound(w, r)
			return
		}
		_, _ = fmt.Fprintf(w, `{"schema":%q}`, `{"type":"record","name":"r","fields":[{"name":"id","type":"int"}]}`)
	})
}

func serveTLS(t *testing.T, ca *testservers.CA, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.TLS = ca.ServerConfig()
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

// avroSeven is {id: 7} by schema 1.
const avroSeven = "\x00\x00\x00\x00\x01\x0e"

func TestWrongRegistryCredentialsHoldThePartitionAndSaySoOnce(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	env := newEnv(t, harness.Options{SQL: table, Route: []string{"format: avro"}})
	env.Set("schema_registry", map[string]any{"url": startRegistry(t, ca).URL, "username": user, "password": fromFile(t, wrongPassword),
		"tls": map[string]any{"ca_file": ca.File}})
	env.Produce(avroSeven)
	m := startMember(t, env)
	m.waitPage("/readyz", "held by schema_registry")
	m.wantOneLine(`"level":"error"`, "check schema_registry.username and schema_registry.password")
	m.Stop()

	env.Environ = []string{"ONCESINK_SCHEMA_REGISTRY_PASSWORD=" + password}
	wantNoSecret(t, env.Load().Stderr)
	env.WantRows("select id, (select count(*) from oncesink.dead_letters) from t", "7|0")
}

// commandLines returns a use of every command that the binary lists under a parent.
func commandLines(t *testing.T, parent ...string) (lines [][]string) {
	t.Helper()
	needs := map[string][]string{"run": {"--until-caught-up"}, "replay": {"--from", "earliest"}, "purge": {"--yes"},
		"reset": {"--to", "earliest", "--yes"}, "ack": {"--yes"}}
	listed := harness.Start(t, harness.Command{Args: slices.Concat([]string{"__complete"}, parent, []string{""})}).Wait().WantStatus(0)
	for line := range strings.Lines(listed.Stdout) {
		name, _, described := strings.Cut(line, "\t")
		if !described || strings.HasPrefix(name, "-") || name == "help" || name == "completion" {
			continue
		}
		command := append(slices.Clone(parent), name)
		below := commandLines(t, command...)
		if len(below) == 0 {
			below = [][]string{append(command, needs[name]...)}
		}
		lines = append(lines, below...)
	}
	return lines
}

// wantNoCommandTells runs every command, and returns what each printed.
func wantNoCommandTells(t *testing.T, env *harness.Env, lines [][]string, secrets ...string) map[string]string {
	t.Helper()
	printed := map[string]string{}
	for _, args := range lines {
		result := env.Run(args...)
		wantNoSecret(t, result.Stdout+result.Stderr, secrets...)
		printed[strings.Join(args, " ")] = result.Stdout + result.Stderr
	}
	return printed
}

func TestNoCommandTellsASecret(t *testing.T) {
	t.Parallel()
	ca, lines := newCA(t), commandLines(t)
	postgres := newPostgres(t, testservers.PostgresOptions{HBA: "host all all all scram-sha-256"})
	redis := testservers.NewRedis(t, testservers.RedisOptions{})
	addRedisUser(t, 0, redis)
	registry, err := url.Parse(startRegistry(t, ca).URL)
	must(t, err)
	env, database := envOn(t, postgres, harness.Options{SQL: table, Route: []string{"format: avro", "unique_by: ledger", "key: [id]"}})
	env.Set("redis.prefix", nil)
	env.Set("schema_registry.tls", map[string]any{"ca_file": ca.File, "cert_file": ca.Client.CertFile, "key_file": ca.Client.KeyFile})
	env.Produce(avroSeven)
	connect := func(toPostgres, toOthers string) {
		env.Set("postgres.url", fromFile(t, fmt.Sprintf("postgres://%s@%s/%s", login(toPostgres), postgres.Addr, database)))
		env.Set("redis.url", "redis://"+login(toOthers)+"@"+redis.Addr)
		env.Environ = []string{"ONCESINK_SCHEMA_REGISTRY_URL=https://" + login(toOthers) + "@" + registry.Host}
	}

	connect(password, password)
	env.Load()
	env.WantRows("select id from t", "7")
	wantNoCommandTells(t, env, lines, keyText(t, ca.Client))

	connect(wrongPassword, wrongPassword)
	for command, printed := range wantNoCommandTells(t, env, lines) {
		if command != "version" && !strings.Contains(strings.Join(strings.Fields(printed), " "), "the server refused the credentials") {
			t.Errorf("%s does not say that the password is wrong: %s", command, printed)
		}
	}

	// These wait for the registry, as the test above shows of run.
	waits := func(args []string) bool { return args[0] == "run" || args[0] == "replay" || args[0] == "verify" }
	connect(password, wrongPassword)
	wantNoCommandTells(t, env, slices.DeleteFunc(lines, waits))
}

func TestAMalformedURLIsRefusedWithoutBeingQuoted(t *testing.T) {
	t.Parallel()
	// AT stands for a server of the test's, and SECRET for the marker.
	expand := strings.NewReplacer("AT", testservers.NewProxy(t, testservers.Brokers(t)[0]).Addr, "SECRET", marker)
	urls := map[string][]string{"postgres.url": {
		"postgres://u:p@SECRET@AT/db", "postgres://localhost?password=SECRET@AT", "postgres://AT/db&password=SECRET",
		"postgres://AT/db?sslrootcert=/none;password=SECRET", "postgres://u:SECRET@AT/db?sslmode=sure", "jdbc:postgresql://AT/db?password=SECRET",
		"host=localhost user= password=SECRET", "host=localhost;user=u;password=SECRET", "host=localhost password='SECRET", "host=localhost password=a SECRET",
	}}
	for setting, scheme := range map[string]string{"postgres.url": "postgres", "redis.url": "redis", "schema_registry.url": "http", "kafka.sasl.oauth.token_url": "http"} {
		for _, rest := range []string{
			"://u:SECRET%zz@AT", "://AT/SECRET@AT/0", "://AT#SECRET@AT", "://AT?SECRET@AT", "://AT/SECRET?x@AT/0?a=b", ":/u:SECRET@AT", "x://u:SECRET@AT",
		} {
			urls[setting] = append(urls[setting], scheme+rest)
		}
	}
	urls["kafka.brokers"] = []string{"u:SECRET@AT", "sasl_ssl://u:SECRET@AT"}

	for setting, values := range urls {
		env := newEnv(t, harness.Options{})
		env.Set("kafka.sasl", map[string]any{"mechanism": "oauthbearer", "oauth": map[string]any{"token_url": expand.Replace("http://AT"), "client_id": user}})
		for _, value := range values {
			env.Set(setting, expand.Replace(value))
			// The binary is given only what is known to be refused, so nothing is dialled.
			if _, err := config.Load(env.ConfigFile()); err == nil {
				t.Errorf("%s: %s was accepted", setting, value)
				continue
			}
			result := env.Run("run").WantStatus(2).WantStderr(setting)
			wantNoSecret(t, result.Stdout+result.Stderr)
		}
	}
}

func TestAMistakeBesideASecretDoesNotQuoteIt(t *testing.T) {
	t.Parallel()
	ca, address := newCA(t), "postgres://"+login(password)+"@localhost/db"
	for _, args := range [][]string{
		{address},
		{"run", address},
		{"run", "--postgres-uri=" + address},
		{"run", "host=localhost password=" + marker},
		{"run", "--set", marker},
		{"run", "--set", "kafka.sasl.pasword=" + password},
		{"run", "--set", "kafka.sasl=" + password},
		{"run", "-c", writeFile(t, "kafka: {sasl: {password: ["+marker+"]}}")},
		{"run", "-c", writeFile(t, "kafka:\n  sasl:\n    password: *"+marker)},
		{"run", "-c", writeFile(t, "kafka:\n  sasl:\n    password: !"+marker)},
		{"run", "-c", writeFile(t, "kafka:\n  sasl:\n    password: \""+marker)},
		{"run", "-c", writeFile(t, "kafka:\n  sasl:\n    password: a${"+marker+"-")},
		{"run", "-c", writeFile(t, "kafka:\n  sasl:\n    password:"+marker)},
		{"run", "-c", writeFile(t, "kafka: {sasl: {password:"+marker+"}}")},
		{"run", "-c", writeFile(t, "postgres: "+address)},
		{"run", "-c", writeFile(t, "kafka: {tls: {cert_file: "+ca.Client.KeyFile+", key_file: "+ca.Client.KeyFile+"}}")},
		{"run", "-c", writeFile(t, "kafka:\n  tls:\n    cert_file: "+ca.Client.CertFile+"\n    key_file: ${file:"+ca.Client.KeyFile+"}")},
	} {
		result := harness.Start(t, harness.Command{Args: args}).Wait().WantStatus(2)
		wantNoSecret(t, result.Stdout+result.Stderr, keyText(t, ca.Client))
	}
}
