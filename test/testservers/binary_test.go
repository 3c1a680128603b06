package testservers

import (
	"strings"
	"testing"
)

func TestASinkInheritsNoSettingFromTheShell(t *testing.T) {
	t.Setenv("ONCESINK_GROUP", "production")
	t.Setenv("UNRELATED", "kept")
	out, err := Command(t.Context(), "sh", "-c", `echo "$ONCESINK_GROUP/$UNRELATED"`).Output()
	if got := strings.TrimSpace(string(out)); err != nil || got != "/kept" {
		t.Errorf("got %q, %v", got, err)
	}
}
