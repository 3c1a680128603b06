package e2e

import (
	"fmt"
	"net/url"
	"testing"

	"oncesink/internal/e2e/harness"
	"oncesink/internal/testservers"
)

// numberedTable takes the records that numberedRecords makes.
const numberedTable = "create table t(id int primary key, v text)"

// numberedRecords returns records with the ids from, up to but not including to.
func numberedRecords(from, to int) []string {
	var values []string
	for id := from; id < to; id++ {
		values = append(values, fmt.Sprintf(`{"id":%d,"v":"v%[1]d"}`, id))
	}
	return values
}

// wantNumberedRows checks that t holds exactly the rows of numberedRecords(0, n), and that nothing was rejected.
func wantNumberedRows(t *testing.T, env *harness.Env, n int) {
	t.Helper()
	env.WantRows(fmt.Sprintf("select count(*), count(*) filter (where id >= 0 and id < %d and v = 'v' || id) from t", n), fmt.Sprintf("%d|%[1]d", n))
	wantNothingRejected(t, env)
}

func wantNothingRejected(t *testing.T, env *harness.Env) {
	t.Helper()
	env.WantRows("select reason from oncesink.dead_letters")
}

// proxyTo starts a proxy to the server of a URL.
func proxyTo(t *testing.T, serverURL string) *testservers.Proxy {
	t.Helper()
	parsed, err := url.Parse(serverURL)
	mustPass(t, err)
	return testservers.NewProxy(t, parsed.Host)
}

func mustPass(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
