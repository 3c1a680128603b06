package connections

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

func TestMain(m *testing.M) { testservers.Main(m) }

const (
	// Every secret has the marker at both ends, so that a part of one shows, escaped or not.
	marker        = "hunter2"
	password      = marker + ` p@ss:/?#%&='$` + marker
	wrongPassword = password + "-" + marker

	table = "create table t(id int primary key)"
	user  = testservers.ClientName
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newEnv is harness.New with the most talkative log.
func newEnv(t *testing.T, options harness.Options) *harness.Env {
	t.Helper()
	env := harness.New(t, options)
	env.Set("log.level", "debug")
	return env
}

func newCA(t *testing.T) *testservers.CA {
	t.Helper()
	ca, err := testservers.NewCA(t.TempDir())
	must(t, err)
	return ca
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "secret")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// fromFile is a setting's value that reads the secret from a file.
func fromFile(t *testing.T, secret string) string { return "${file:" + writeFile(t, secret+"\n") + "}" }

// documented returns the submatches of a pattern in a page of the manual.
func documented(t *testing.T, page, pattern string) [][]string {
	t.Helper()
	found := regexp.MustCompile(pattern).FindAllStringSubmatch(readFile(t, "../../docs/"+page), -1)
	if len(found) == 0 {
		t.Fatalf("docs/%s has nothing like %s", page, pattern)
	}
	return found
}

// login is the part of a URL before its @.
func login(password string) string {
	return strings.ReplaceAll(url.UserPassword(user, password).String(), "$", "%24")
}

// ids returns records with the ids from first to last.
func ids(first, last int) (records []string) {
	for id := first; id <= last; id++ {
		records = append(records, fmt.Sprintf(`{"id":%d}`, id))
	}
	return records
}

// loads checks that the configuration loads records into t, each key once.
func loads(t *testing.T, env *harness.Env, secrets ...string) {
	t.Helper()
	env.Produce(append(ids(1, 3), ids(2, 4)...)...)
	result := env.Load()
	env.WantRows("select id from t order by id", "1", "2", "3", "4")
	wantNoSecret(t, result.Stdout+result.Stderr, secrets...)
}

// refused checks that run ends at its first attempt, with one message that holds advice.
func refused(t *testing.T, env *harness.Env, advice string, secrets ...string) {
	t.Helper()
	result := env.Run("run").WantStatus(1)
	var said []string
	for line := range strings.Lines(result.Stderr) {
		if !strings.Contains(line, `"level":"debug"`) && !strings.Contains(line, `"level":"info"`) {
			said = append(said, line)
		}
	}
	if len(said) != 1 || !strings.Contains(said[0], advice) {
		t.Errorf("got %q, want one line with %q", said, advice)
	}
	wantNoSecret(t, result.Stdout+result.Stderr, secrets...)
}

// wantNoSecret looks for the marker, in the clear and in base64 at any alignment, and for further secrets.
func wantNoSecret(t *testing.T, text string, secrets ...string) {
	t.Helper()
	for _, secret := range append(secrets, marker, "aHVudGVy", "1bnRlcj", "odW50ZXI", "PRIVATE KEY") {
		for line := range strings.Lines(text) {
			if strings.Contains(line, secret) {
				t.Errorf("%q is in: %s", secret, line)
			}
		}
	}
}

// keyText returns a line from the body of a private key.
func keyText(t *testing.T, pair testservers.KeyPair) string {
	return strings.Split(readFile(t, pair.KeyFile), "\n")[2]
}

// member is a running oncesink that serves HTTP.
type member struct {
	*harness.Process
	t    *testing.T
	addr string
}

// startMember starts a member whose whole log is searched for secrets when the test ends.
func startMember(t *testing.T, env *harness.Env, args ...string) member {
	t.Helper()
	port, err := testservers.FreePort()
	must(t, err)
	m := member{t: t, addr: testservers.Addr(port)}
	m.Process = env.Start(append(args, "--listen", m.addr)...)
	t.Cleanup(func() { wantNoSecret(t, m.Stdout()+m.Log()) })
	m.WaitLog("serving metrics")
	return m
}

// waitPage waits until a page matches a pattern, and searches all pages for secrets.
func (m member) waitPage(path, pattern string) {
	m.t.Helper()
	testservers.Eventually(m.t, path+" to match "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(m.get(path)) })
	wantNoSecret(m.t, m.get("/metrics")+m.get("/readyz")+m.get("/healthz"))
}

func (m member) get(path string) string {
	m.t.Helper()
	request, err := http.NewRequestWithContext(m.t.Context(), http.MethodGet, "http://"+m.addr+path, nil)
	must(m.t, err)
	response, err := http.DefaultClient.Do(request)
	must(m.t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	must(m.t, err)
	return string(body)
}

func (m member) wantOneLine(parts ...string) {
	m.t.Helper()
	m.WaitLog(parts...)
	if lines := m.Lines(parts...); len(lines) != 1 {
		m.t.Errorf("got %q, want one line", lines)
	}
}
