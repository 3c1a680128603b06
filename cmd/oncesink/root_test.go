package main

import (
	"strings"
	"testing"
)

func TestExitStatusAndOutput(t *testing.T) {
	const route = "run --brokers 127.0.0.1:1 --group g --topic t --table t "
	for _, c := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{"", exitDone, "Available Commands", ""},
		{"version", exitDone, "oncesink ", ""},
		{"version --json", exitDone, `{"version":"`, ""},
		{"rnu", exitUsage, "", "Did you mean"},
		{"run --nope", exitUsage, "", "See 'oncesink run --help'"},
		{"run postgres://u:hunter2@localhost/db", exitUsage, "", "postgres://…@localhost"},
		{"run", exitUsage, "", "give -c FILE"},
		{"run -c missing.yaml", exitUsage, "", "missing.yaml"},
		{route, exitUsage, "", "postgres.url: is required"},
		{route + "--topic u", exitUsage, "", "--topic is given more than once"},
		{route + "--format xml", exitUsage, "", "--format: routes[0].format: must be one of"},
		{route + "--set batch.linger=soon", exitUsage, "", "--set: batch.linger: must be a duration"},
		{route + "--set \x1b=1", exitUsage, "", `\x1b: unknown setting`},
	} {
		var stdout, stderr strings.Builder
		status := execute(t.Context(), append([]string{}, strings.Fields(c.args)...), strings.NewReader(""), &stdout, &stderr)
		if status != c.status || !strings.Contains(stdout.String(), c.stdout) || !strings.Contains(stderr.String(), c.stderr) {
			t.Errorf("oncesink %s: status %d\n%s%s", c.args, status, &stdout, &stderr)
		}
	}
}
