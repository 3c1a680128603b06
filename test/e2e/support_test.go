package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"oncesink/test/harness"
	"oncesink/test/testservers"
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

func waitRowCount(env *harness.Env, n int) { env.WaitRows("select count(*) from t", fmt.Sprint(n)) }

// removeRecords does what retention does to the records below an offset.
func removeRecords(t *testing.T, env *harness.Env, below int64) {
	t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(env.Topic, 0, below, -1)
	deleted, err := env.Admin.DeleteRecords(t.Context(), offsets)
	mustPass(t, errors.Join(err, deleted.Error()))
}

// stdoutJSON parses what a command printed with --json.
func stdoutJSON[T any](t *testing.T, result harness.Result) (parsed T) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &parsed); err != nil {
		t.Fatalf("%v in %q", err, result.Stdout)
	}
	return parsed
}

func fileBytes(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	mustPass(t, err)
	return content
}
