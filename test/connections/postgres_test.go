package connections

import (
	"fmt"
	"strings"
	"testing"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

// newPostgres starts a server that has the user, with its password.
func newPostgres(t *testing.T, options testservers.PostgresOptions) *testservers.Postgres {
	t.Helper()
	server := testservers.NewPostgres(t, options)
	must(t, server.Exec(t.Context(), fmt.Sprintf("create role %s login superuser password $secret$%s$secret$", user, password)))
	return server
}

// envOn is an Env with a new database on the server, whose name it returns.
func envOn(t *testing.T, server *testservers.Postgres, options harness.Options) (*harness.Env, string) {
	t.Helper()
	name := testservers.Name(t)
	var err error
	options.DatabaseURL, err = server.CreateDatabase(t.Context(), name)
	must(t, err)
	return newEnv(t, options), name
}

func TestPostgresOverVerifiedTLS(t *testing.T) {
	t.Parallel()
	ca, stranger := newCA(t), newCA(t)
	server := newPostgres(t, testservers.PostgresOptions{TLS: ca, HBA: "hostssl all all all scram-sha-256"})
	verified := "sslmode=verify-full&sslrootcert=" + ca.File
	for name, c := range map[string]struct{ login, query, advice string }{
		"a password":        {login(password), verified, ""},
		"channel binding":   {login(password), verified + "&channel_binding=require", ""},
		"a wrong password":  {login(wrongPassword), verified, "refused the credentials"},
		"no password":       {user, "", "refused the credentials"},
		"no TLS":            {login(password), "sslmode=disable", "against pg_hba.conf"},
		"unknown authority": {login(password), "sslmode=verify-full", "add sslrootcert="},
		"another authority": {login(password), "sslmode=verify-full&sslrootcert=" + stranger.File, "add sslrootcert="},
	} {
		t.Run(name, func(t *testing.T) {
			env, database := envOn(t, server, harness.Options{SQL: table})
			env.Set("postgres.url", fmt.Sprintf("postgres://%s@%s/%s?%s", c.login, server.Addr, database, c.query))
			if c.advice == "" {
				loads(t, env)
			} else {
				refused(t, env, c.advice)
			}
		})
	}
}

func TestPostgresWithAClientCertificate(t *testing.T) {
	t.Parallel()
	ca, stranger := newCA(t), newCA(t)
	server := newPostgres(t, testservers.PostgresOptions{TLS: ca, HBA: "hostssl all all all cert"})
	env, database := envOn(t, server, harness.Options{SQL: table})
	address := fmt.Sprintf("postgres://%s@%s/%s?sslmode=verify-full&sslrootcert=%s", user, server.Addr, database, ca.File)
	present := func(pair testservers.KeyPair) string {
		env.Set("postgres.url", address+"&sslcert="+pair.CertFile+"&sslkey="+pair.KeyFile)
		return keyText(t, pair)
	}
	env.Set("postgres.url", address)
	refused(t, env, "sslcert and sslkey")
	// The server's reset may overtake its alert, and then passes for an outage until the next attempt.
	foreignKey := present(stranger.Client)
	wantNoSecret(t, env.Run("run").WantStatus(1).WantStderr("sslcert and sslkey").Stderr, foreignKey)
	refused(t, env, "password or certificate", present(ca.Server))
	loads(t, env, present(ca.Client))
}

func TestAPostgresPasswordComesFromAFileOrTheEnvironment(t *testing.T) {
	t.Parallel()
	server := newPostgres(t, testservers.PostgresOptions{HBA: "host all all all scram-sha-256"})
	host, port, _ := strings.Cut(server.Addr, ":")
	for name, give := range map[string]func(env *harness.Env, keywords, secret string){
		"PGPASSWORD": func(env *harness.Env, _, secret string) { env.Environ = []string{"PGPASSWORD=" + secret} },
		"pgpass": func(env *harness.Env, _, secret string) {
			env.Environ = []string{"PGPASSFILE=" + writeFile(t, "*:*:*:*:"+strings.ReplaceAll(secret, ":", `\:`))}
		},
		"a file": func(env *harness.Env, keywords, secret string) {
			env.Set("postgres.url", fromFile(t, keywords+" password='"+strings.ReplaceAll(secret, "'", `\'`)+"'"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			env, database := envOn(t, server, harness.Options{SQL: table})
			keywords := fmt.Sprintf("host=%s port=%s user=%s dbname=%s", host, port, user, database)
			env.Set("postgres.url", keywords)
			give(env, keywords, wrongPassword)
			refused(t, env, "refused the credentials")
			give(env, keywords, password)
			loads(t, env)
		})
	}
}

func TestSeveralHostsSkipAStandbyAndFollowItsPromotion(t *testing.T) {
	t.Parallel()
	primary := testservers.NewPostgres(t, testservers.PostgresOptions{})
	env := newEnv(t, harness.Options{DatabaseURL: primary.URL, SQL: table})
	standby := testservers.Own(t, testservers.StartReplica, primary)
	env.Set("postgres.url", fmt.Sprintf("postgres://postgres@%s,%s/postgres", standby.Addr, primary.Addr))
	m := startMember(t, env)
	env.Produce(ids(1, 10)...)
	env.WaitRows("select count(*) from t", "10")
	if held := m.Lines("holding"); len(held) > 0 {
		t.Errorf("the standby was in the way: %q", held)
	}

	must(t, standby.CatchUp(t.Context()))
	standby.Lag()
	env.Produce(ids(11, 20)...)
	env.WaitCommitted()
	must(t, primary.Kill())
	env.Produce(ids(21, 30)...)
	m.waitPage("/readyz", "held by postgres")
	must(t, standby.Promote(t.Context()))
	harness.New(t, harness.Options{DatabaseURL: standby.URL}).WaitRows("select count(*), min(id), max(id) from t", "30|1|30")
	m.Stop()
}
