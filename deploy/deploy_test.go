//go:build kafka

// Package deploy_test checks the files under deploy/ with the programs that read them.
package deploy_test

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"oncesink/test/testservers"
)

func TestMain(m *testing.M) { testservers.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

// try runs a program, installing it first if need be.
func try(t *testing.T, program testservers.Program, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	path, err := program.Path(t.Context())
	must(t, err)
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	err = cmd.Run()
	return out.String(), errOut.String(), err
}

func run(t *testing.T, program testservers.Program, args ...string) (stdout string) {
	t.Helper()
	stdout, stderr, err := try(t, program, args...)
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", program.Name, strings.Join(args, " "), err, stdout, stderr)
	}
	return stdout
}
