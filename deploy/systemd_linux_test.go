//go:build kafka

package deploy_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"oncesink/test/testservers"
)

func TestSystemdAcceptsTheUnit(t *testing.T) {
	// systemd checks that the unit's program exists.
	unit := strings.ReplaceAll(read(t, "systemd/oncesink.service"), "/usr/local/bin/oncesink", testservers.Binary(t))
	path := filepath.Join(t.TempDir(), "oncesink.service")
	must(t, os.WriteFile(path, []byte(unit), 0o644))
	// An unknown setting is only a warning.
	if _, stderr, err := try(t, testservers.SystemdAnalyze, "verify", path); err != nil || strings.Contains(stderr, "oncesink.service") {
		t.Errorf("%v\n%s", err, stderr)
	}
}
