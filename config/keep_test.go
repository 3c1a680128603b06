package config

import (
	"reflect"
	"strings"
	"testing"
)

const beforeRoutes = "kafka: {brokers: [k], group: g}\npostgres: {url: 'postgres://localhost/shop'}\nroutes:\n"

func TestKeepsSettingsAreChecked(t *testing.T) {
	const second = "}\n- {topic: b, table: T, "
	for settings, want := range map[string]string{
		"version: [v]":                                       "routes[0].version: needs keep: last",
		"delete_when: value.gone":                            "routes[0].delete_when: needs keep: last",
		"soft_delete: gone":                                  "routes[0].soft_delete: needs keep: last",
		"absent: keep":                                       "routes[0].absent: needs keep: last",
		"absent: reset":                                      "routes[0].absent: needs keep: last",
		"keep: last, unique_by: ledger":                      "cannot be used with unique_by: ledger",
		"keep: last, version: [v, v]":                        "names a column twice",
		"keep: last, key: [id], soft_delete: id":             "must be a column of its own",
		"keep: latest, version: [v]":                         "routes[0].keep",
		"keep: last" + second + "keep: first":                "routes[1].keep: must be the same as in routes[0]",
		"keep: last" + second + "keep: last, version: [v]":   "routes[1].version: must be the same",
		"keep: last, soft_delete: x" + second + "keep: last": "routes[1].soft_delete: must be the same",
	} {
		_, err := Parse([]byte(beforeRoutes + "- {topic: a, table: t, " + settings + "}"))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "problems") {
			t.Errorf("%s: %v, want only %s", settings, err, want)
		}
	}
}

func TestKeepsSettingsSurviveTheWriterAndResolve(t *testing.T) {
	c := parse(t, beforeRoutes+`- {topic: a, table: t, keep: last, version: [v, w], soft_delete: gone, absent: reset, skip: [tombstone],
    delete_when: "value.s.matches('^x$') &&\n has(value.a)"}
- {topic: a, table: u}`)
	if plain := c.Routes[1]; plain.Keep != KeepFirst || plain.Absent != AbsentKeep {
		t.Errorf("the defaults are %q and %q", plain.Keep, plain.Absent)
	}
	text, _ := Marshal(c)
	if again := parse(t, text); !reflect.DeepEqual(again.Routes, c.Routes) {
		t.Errorf("written as %s", text)
	}
	if resolved, err := Resolve(c); err != nil || !reflect.DeepEqual(resolved.Routes, c.Routes) {
		t.Errorf("resolved as %+v: %v", resolved, err)
	}
	c.Routes[0].Keep = ""
	if _, err := Resolve(c); err == nil || !strings.Contains(err.Error(), "needs keep: last") {
		t.Errorf("without keep: %v", err)
	}
}

func TestADeploymentsVersionIsNoRoutesVersion(t *testing.T) {
	for _, name := range []string{"VERSION", "POSTGRES_VERSION", "KAFKA_VERSION", "TOPIC", "TABLE"} {
		t.Setenv(variablePrefix+name, "v1")
	}
	read := func() Route {
		c, err := Read(Sources{Overrides: Environment(), Optional: []string{"kafka.brokers", "kafka.group", "postgres.url", "routes.keep"}})
		if err != nil {
			t.Fatal(err)
		}
		return c.Routes[0]
	}
	if route := read(); route.Version != nil || route.Keep != "" {
		t.Errorf("version is %v, and keep %q", route.Version, route.Keep)
	}
	t.Setenv("ONCESINK_KEEP", "last")
	t.Setenv("ONCESINK_VERSION_COLUMNS", "a,b")
	if route := read(); !reflect.DeepEqual(route.Version, []string{"a", "b"}) || route.Keep != KeepLast {
		t.Errorf("version is %v, and keep %q", route.Version, route.Keep)
	}
}
