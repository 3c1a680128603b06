package config

import (
	"errors"
	"fmt"
	"regexp"
	"testing"
	"time"
)

func inCode(routes ...Route) *Config {
	return &Config{Kafka: Kafka{Brokers: []string{"a:9092"}, Group: "g"}, Postgres: Postgres{URL: "postgres://localhost/db"}, Routes: routes}
}

func resolve(t *testing.T, c *Config) *Config {
	t.Helper()
	resolved, err := Resolve(c)
	if err != nil {
		t.Fatal(err)
	}
	return resolved
}

func TestAConfigBuiltInCodeIsTheSameAsItsYAML(t *testing.T) {
	equal(t, resolve(t, inCode(Route{Topic: "t", Table: "t"})), parse(t, minimal))

	build := func() *Config {
		c := inCode(
			Route{Topic: "a", Table: "t", Format: "JSON", Key: []string{"id"}, Outcomes: &Outcomes{Topic: "out"}},
			Route{TopicPattern: regexp.MustCompile(`b|c\..*`), Table: "t", Columns: map[string]Column{"v": {From: "value.w"}}},
		)
		c.Kafka.Brokers, c.Kafka.TLS, c.Batch.Linger = []string{"a:1, b:2"}, &TLS{}, NoLinger
		c.Kafka.Start.Time = time.Date(2026, 3, 1, 9, 0, 0, 0, time.FixedZone("", 3600))
		return c
	}
	want := parse(t, postgres+`kafka: {brokers: [a:1, b:2], group: g, tls: true, start: 2026-03-01T08:00:00Z}
batch: {linger: 0s}
routes:
  - {topic: a, table: t, key: [id], outcomes: {topic: out}}
  - {topic_pattern: 'b|c\..*', table: t, columns: {v: value.w}}`)
	given := build()
	resolved := resolve(t, given)
	equal(t, resolved, want)
	equal(t, resolve(t, want), want)

	resolved.Kafka.TLS.ServerName, resolved.Routes[0].Key[0] = "x", "x"
	clear(resolved.Routes[1].Columns)
	equal(t, given, build())
}

func TestAPatternBuiltInCodeMatchesWholeNames(t *testing.T) {
	for _, pattern := range []string{`a|b`, `^(?:a)|(?:b)$`, `^(?:a|b)`, `^(?:a|b)$`} {
		route := resolve(t, inCode(Route{TopicPattern: regexp.MustCompile(pattern), Table: "t"})).Routes[0]
		if !route.Matches("a") || !route.Matches("b") || route.Matches("ab") {
			t.Errorf("%s became %s", pattern, route.TopicPattern)
		}
	}
}

func TestAConfigBuiltInCodeGetsTheMessagesOfItsYAML(t *testing.T) {
	c := inCode(Route{Topic: "t", Format: "xml", Skip: []Change{"insert"}, TimeZone: time.Local})
	c.Kafka.Group, c.Postgres.Writers, c.Batch.MaxBytes, c.Batch.Linger = "", -1, 1<<30, -time.Second
	_, want := Parse([]byte(`{kafka: {brokers: a}, postgres: {url: 'postgres://localhost/db', writers: -1}, ` +
		`batch: {max_bytes: 1GiB, linger: -1s}, routes: [{topic: t, format: xml, skip: [insert], time_zone: Local}]}`))
	_, got := Resolve(c)
	messages := func(err error) (lines []string) {
		invalid, ok := errors.AsType[*Error](err)
		if !ok {
			t.Fatalf("got %v, want an *Error", err)
		}
		for _, p := range invalid.Problems {
			lines = append(lines, fmt.Sprint(p.Setting, ": ", p.Message))
		}
		return lines
	}
	equal(t, len(messages(got)), 8)
	equal(t, messages(got), messages(want))
}
