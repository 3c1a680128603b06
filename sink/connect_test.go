package sink

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"oncesink/config"
	"oncesink/test/testservers"
)

// describeAttempts names each attempt "verified", "encrypted" or "plain".
func describeAttempts(t *testing.T, url string) string {
	t.Helper()
	pool, err := poolConfig(config.Postgres{URL: config.Secret(url)})
	if err != nil {
		t.Fatal(err)
	}
	var words []string
	for _, a := range attempts(&pool.ConnConfig.Config) {
		switch {
		case a.TLSConfig == nil:
			words = append(words, "plain")
		case a.TLSConfig.InsecureSkipVerify || a.TLSConfig.ServerName != a.Host:
			words = append(words, "encrypted")
		default:
			words = append(words, "verified")
		}
	}
	return strings.Join(words, " ")
}

func TestAnotherMachineIsVerifiedUnlessSSLModeIsSet(t *testing.T) {
	services := filepath.Join(t.TempDir(), "services")
	if err := os.WriteFile(services, []byte("[lax]\nhost=db.test\nsslmode=prefer\n[silent]\nhost=db.test\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PGSERVICEFILE", services)
	for _, c := range []struct{ url, variable, want string }{
		{"postgres://db.test/shop", "", "verified"},
		{"postgres://192.0.2.1/shop", "", "verified"},
		{"postgres://localhost.test/shop", "", "verified"},
		{"postgres://localhost/shop?host=db.test", "", "verified"},
		{"postgres://db.test/shop?sslnegotiation=direct", "", "verified"},
		{"host=db.test password='sslmode=disable'", "", "verified"},
		{`host=db.test password='it\'s sslmode=disable' user=a\ sslmode=disable`, "", "verified"},
		{"postgres://u:p?sslmode=disable&@db.test/shop", "", "verified"},
		{"postgres://db.test/shop?application_name=a%26sslmode%3Ddisable", "", "verified"},
		{"postgres://db.test/shop?sslmode=", "", "verified"},
		{"service=silent", "", "verified"},
		{"postgres://a.test,b.test/shop", "", "verified verified"},

		{"postgres://LocalHost/shop", "", "encrypted plain"},
		{"postgres://127.0.0.2,[::1]/shop", "", "encrypted plain encrypted plain"},
		{"host=/run/postgresql", "", "plain"},
		{"host=localhost,db.test,/run/postgresql", "", "encrypted plain verified plain"},

		{"postgres://db.test/shop?sslmode=disable", "", "plain"},
		{"postgres://db.test/shop?sslmode=allow", "", "plain encrypted"},
		{"postgres://db.test/shop?sslmode=prefer", "", "encrypted plain"},
		{"host=db.test sslmode=require", "", "encrypted"},
		{"postgres://localhost/shop?sslmode=verify-full", "", "verified"},
		{"host=db.test sslmode = 'prefer'", "", "encrypted plain"},
		{"postgresql://u:p?w@a.test,b.test?sslmode=require", "", "encrypted encrypted"},
		{"postgres://db.test/shop?ssl=true", "", "encrypted"},
		{"service=lax", "", "encrypted plain"},
		{"postgres://?service=lax", "", "encrypted plain"},
		{"postgres://db.test/shop", "prefer", "encrypted plain"},
		{"postgres://localhost/shop", "verify-full", "verified"},
	} {
		t.Setenv("PGSSLMODE", c.variable)
		if got := describeAttempts(t, c.url); got != c.want {
			t.Errorf("%s with PGSSLMODE=%s: %s, want %s", c.url, c.variable, got, c.want)
		}
	}
}

func TestARefusalByTheDefaultSSLModeSaysWhatToWrite(t *testing.T) {
	t.Setenv("PGSSLMODE", "")
	ca, err := testservers.NewCA(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	named, err := testservers.NewCA(t.TempDir(), "db.test")
	if err != nil {
		t.Fatal(err)
	}
	misnamed := testservers.NewPostgres(t, testservers.PostgresOptions{TLS: ca})
	secure := testservers.NewPostgres(t, testservers.PostgresOptions{TLS: named, HBA: "hostssl all oncesink all cert"})
	plain := testservers.NewPostgres(t, testservers.PostgresOptions{})
	if err := secure.Exec(t.Context(), "create role oncesink login"); err != nil {
		t.Fatal(err)
	}
	certificates := fmt.Sprintf("user=oncesink&sslrootcert=%s&sslcert=%s&sslkey=%s",
		named.File, named.Client.CertFile, named.Client.KeyFile)
	for _, c := range []struct {
		server      *testservers.Postgres
		query, want string
	}{
		{secure, "", "add sslrootcert=CA_FILE to postgres.url, or sslmode=require"},
		{secure, "sslrootcert=" + named.File, ""},
		{secure, "sslmode=require", ""},
		{secure, certificates, ""},
		{misnamed, "sslrootcert=" + ca.File, "add sslmode=verify-ca&sslrootcert=CA_FILE"},
		{misnamed, "sslmode=verify-ca&sslrootcert=" + ca.File, ""},
		{plain, "", "add sslmode=disable"},
		{plain, "sslmode=disable", ""},
	} {
		pool, err := poolConfig(config.Postgres{URL: config.Secret("postgres://postgres@db.test/postgres?" + c.query)})
		if err != nil {
			t.Fatal(err)
		}
		// The name is never resolved: it stands for the test's own server.
		mapped := pool.ConnConfig.Config.Copy()
		mapped.LookupFunc = func(context.Context, string) ([]string, error) { return []string{c.server.Addr}, nil }
		conn, err := pgconn.ConnectConfig(t.Context(), mapped)
		if err == nil {
			_ = conn.Close(t.Context())
		}
		err = explainConnect(err)
		if (err == nil) != (c.want == "") || err != nil && (Transient(err) || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%q: got %v, want %q", c.query, err, c.want)
		}
	}
}
