package testservers

import (
	"context"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"
	"testing"
)

// Build is a compiled oncesink.
type Build struct {
	// Path is the executable.
	Path string

	folder *Process
}

// BuildBinary compiles ./cmd/oncesink into a private folder, with the race
// detector if the caller has it. flags are extra arguments to go build. The
// working directory must be inside the checkout.
func BuildBinary(ctx context.Context, flags ...string) (_ *Build, err error) {
	folder, err := newProcess("build", nil, syscall.SIGKILL)
	if err != nil {
		return nil, err
	}
	defer closeOnError(&err, folder.close)
	b := &Build{Path: folder.path("oncesink"), folder: folder}
	args := append([]string{"build", "-buildvcs=false", "-o", b.Path}, flags...)
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	cmd := exec.CommandContext(ctx, "go", append(args, "./cmd/oncesink")...)
	if cmd.Dir, err = Checkout(); err != nil {
		return nil, err
	}
	return b, run(cmd)
}

// BinaryAt returns the path of oncesink as it was at a commit. It skips the test where the checkout lacks that history.
func BinaryAt(t testing.TB, commit string) string {
	t.Helper()
	root, err := Checkout()
	if err != nil {
		t.Fatal(err)
	}
	if run(exec.Command("git", "-C", root, "cat-file", "-e", commit+"^{commit}")) != nil {
		t.Skipf("the checkout does not have the commit %s", commit)
	}
	dir := t.TempDir()
	archive := filepath.Join(dir, "source.tar")
	for _, args := range [][]string{
		{"git", "-C", root, "archive", "--output", archive, commit},
		{"tar", "-C", dir, "-xf", archive},
		{"go", "build", "-C", dir, "-buildvcs=false", "-o", "oncesink", "./cmd/oncesink"},
	} {
		if err := run(exec.CommandContext(t.Context(), args[0], args[1:]...)); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "oncesink")
}

// Close removes the executable.
func (b *Build) Close() error { return b.folder.close() }

// Checkout returns the root of the module.
func Checkout() (string, error) {
	goMod, err := output(exec.Command("go", "env", "GOMOD"))
	return filepath.Dir(goMod), err
}
