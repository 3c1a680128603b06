//go:build kafka

package deploy_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"oncesink/test/harness"
	"oncesink/test/testservers"
)

func TestEveryAlertIsTestedAndDocumented(t *testing.T) {
	run(t, testservers.Promtool, "check", "config", "prometheus/prometheus.yml")
	run(t, testservers.Promtool, "test", "rules", "prometheus/alerts_test.yml")
	tests, page := read(t, "prometheus/alerts_test.yml"), read(t, "../docs/operations.md")
	for _, match := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read(t, "prometheus/alerts.yml"), -1) {
		if alert := match[1]; !strings.Contains(tests, "alertname: "+alert) || !strings.Contains(page, "| `"+alert+"` |") {
			t.Errorf("%s needs a test in alerts_test.yml and a row in docs/operations.md", alert)
		}
	}
}

// queries returns the dashboard's queries, and one for each metric that its variables and the alerts read.
func queries(t *testing.T) (all []string) {
	text := read(t, "grafana/dashboard.json")
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	must(t, json.Unmarshal([]byte(text), &dashboard))
	variables := strings.NewReplacer("$job", "oncesink", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			all = append(all, variables.Replace(target.Expr))
		}
	}
	return append(all, regexp.MustCompile(`(oncesink|process)_\w+`).FindAllString(text+read(t, "prometheus/alerts.yml"), -1)...)
}

// hasData reports whether a query gives at least one number.
func hasData(t *testing.T, prometheus *testservers.Prometheus, query string) bool {
	status, body := harness.Get(t, prometheus.URL+"/api/v1/query?query="+url.QueryEscape(query))
	if status != http.StatusOK {
		t.Fatalf("%s: %s", query, body)
	}
	type sample struct{ Value [2]json.RawMessage }
	var answer struct{ Data struct{ Result []sample } }
	must(t, json.Unmarshal([]byte(body), &answer))
	return slices.ContainsFunc(answer.Data.Result, func(s sample) bool { return string(s.Value[1]) != `"NaN"` })
}

func TestEveryDashboardQueryGivesDataFromARunningSink(t *testing.T) {
	env := harness.New(t, harness.Options{SQL: "create table t(id int primary key)", Partitions: 2})
	member := env.Serve()
	prometheus := testservers.Own(t, testservers.StartPrometheus, fmt.Sprintf(
		"scrape_configs: [{job_name: oncesink, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]", member.Addr))
	id := 0
	for _, query := range queries(t) {
		testservers.Eventually(t, "data for "+query, func() bool {
			// Quantiles need batches between two scrapes.
			id++
			env.Produce(fmt.Sprintf(`{"id":%d}`, id))
			return hasData(t, prometheus, query)
		})
	}
	if hasData(t, prometheus, "sum(rate(oncesink_no_such_metric[1m]))") {
		t.Error("a query for a missing metric passes too")
	}
}
