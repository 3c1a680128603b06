package config

import (
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMarshalKeepsSettingsAndNoSecret(t *testing.T) {
	want, err := Parse([]byte(`
kafka: {brokers: ["a:9092", "[::1]:9092"], group: g, start: 2026-03-01, tls: true, sasl: {mechanism: plain, username: u, password: hunter2}}
redis: {url: "redis://hunter2@cache", ttl: 90m}
postgres: {url: "postgres://app@db/shop?password=hunter2"}
schema_registry: {url: "https://registry"}
batch: {linger: 0s, max_bytes: 1MiB}
routes:
  - {topic_pattern: 'a\..*', table: '"T"', key: [id], time_zone: Asia/Tokyo, outcomes: {topic: out}, columns: {a: "value.a[0]", b: {epoch: ms}}}`))
	if err != nil {
		t.Fatal(err)
	}
	text, variables := Marshal(want)
	if strings.Contains(text, "hunter2") || len(variables) != 3 {
		t.Fatalf("variables %v in:\n%s", variables, text)
	}
	t.Setenv("ONCESINK_KAFKA_SASL_PASSWORD", "hunter2")
	t.Setenv("ONCESINK_REDIS_URL", string(want.Redis.URL))
	t.Setenv("ONCESINK_POSTGRES_URL", string(want.Postgres.URL))
	if got, err := Parse([]byte(text)); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("read back as %+v, %v from:\n%s", got, err, text)
	}
}

func TestMarshalKeepsAnyTextAsText(t *testing.T) {
	c, err := Parse([]byte(`{kafka: {brokers: [a], group: g}, postgres: {url: "postgres://db"}, routes: [{topic: a, table: t}]}`))
	if err != nil {
		t.Fatal(err)
	}
	pieces := []string{"$", "{", "}", "${HOME}", "${file:x}", markStart, markEnd, "0", `"`, `\`, "\n", "\x00", "\u202e", "#", ": ", "é", "null", "a"}
	rapid.Check(t, func(t *rapid.T) {
		text := "a" + strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "pieces"), "") + "z"
		c.Routes[0].Columns = map[string]Column{text: {From: text}, "b": {From: text, Round: true}}
		written, _ := Marshal(c)
		if got, err := Parse([]byte(written)); err != nil || !reflect.DeepEqual(got.Routes, c.Routes) {
			t.Fatalf("read back as %+v, %v from:\n%s", got, err, written)
		}
	})
}
