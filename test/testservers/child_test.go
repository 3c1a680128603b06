package testservers

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestAChildGivesItsOutputAndInheritsNoSettings(t *testing.T) {
	t.Setenv("ONCESINK_POSTGRES_URL", "inherited")
	t.Setenv("UNRELATED", "kept ")
	var lines []string
	const script = `echo "$ONCESINK_POSTGRES_URL$UNRELATED$ADDED"; printf o >&2; sleep 0.05; printf 'ne\ntwo\n' >&2; exit 3`
	child, err := StartChild(t.Context(), ChildOptions{
		Argv:    []string{"sh", "-c", script},
		Environ: []string{"ADDED=added"},
		OnLog:   func(line string) { lines = append(lines, line) },
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := child.Wait(); err == nil || err.Error() != "sh: exit status 3\nkept added\none\ntwo\n" {
		t.Errorf("the error is %v", err)
	}
	if !slices.Equal(lines, []string{"one", "two"}) {
		t.Errorf("the lines are %q", lines)
	}
}

func TestAChildsGroupEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	child, err := StartChild(ctx, ChildOptions{Argv: []string{"sh", "-c", "sleep 300 & echo $!; wait"}, Group: true})
	if err != nil {
		t.Fatal(err)
	}
	Eventually(t, "the grandchild", func() bool { return strings.HasSuffix(child.Stdout(), "\n") })
	grandchild, err := strconv.Atoi(strings.TrimSpace(child.Stdout()))
	if err != nil {
		t.Fatal(err)
	}
	cancel()
	Eventually(t, "the end of both", func() bool { return !child.Running() && !running(grandchild) })
}
