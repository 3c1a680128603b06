package harness

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"oncesink/test/testservers"
)

// Served is a member that serves metrics and health at Addr.
type Served struct {
	*Process
	Addr string
}

// Serve is Start with a port of the member's own. It returns once that is open.
func (e *Env) Serve(args ...string) *Served {
	e.t.Helper()
	port, err := testservers.FreePort()
	e.must(err)
	addr := testservers.Addr(port)
	s := &Served{e.Start(append([]string{"--listen", addr}, args...)...), addr}
	s.WaitLog("serving metrics and health")
	return s
}

// Get returns the status and the body of a URL.
func Get(t testing.TB, url string) (status int, body string) {
	t.Helper()
	response, err := (&http.Client{Timeout: 30 * time.Second}).Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

// Get returns the status and the body of a path.
func (s *Served) Get(path string) (status int, body string) {
	s.t.Helper()
	return Get(s.t, "http://"+s.Addr+path)
}

// WaitAnswer waits for a path to answer with this status and this one line.
func (s *Served) WaitAnswer(path string, status int, line string) {
	s.t.Helper()
	testservers.Eventually(s.t, fmt.Sprintf("%s to answer %d %s", path, status, line), func() bool {
		got, body := s.Get(path)
		return got == status && body == line+"\n"
	})
}

// Metric sums the series of a name that have all the labels, given as name="value", and counts them.
func (s *Served) Metric(name string, labels ...string) (sum float64, series int) {
	s.t.Helper()
	_, body := s.Get("/metrics")
	for line := range strings.Lines(body) {
		named := strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ")
		if !named || slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		if err != nil {
			s.t.Fatal(err)
		}
		sum, series = sum+value, series+1
	}
	return sum, series
}

// WaitMetric waits for such series to exist and to add up to want.
func (s *Served) WaitMetric(want float64, name string, labels ...string) {
	s.t.Helper()
	testservers.Eventually(s.t, fmt.Sprintf("%s%v to be %v", name, labels, want), func() bool {
		sum, series := s.Metric(name, labels...)
		return series > 0 && sum == want
	})
}
