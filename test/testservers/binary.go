package testservers

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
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

// Close removes the executable.
func (b *Build) Close() error { return b.folder.close() }

// Command prepares a sink to run against throwaway servers. It inherits no
// ONCESINK_ variable, since those outrank its file and may name real servers.
// It is killed when ctx ends and, on Linux, when this process does.
func Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ONCESINK_") })
	cmd.SysProcAttr = endWithParent()
	return cmd
}

// Checkout returns the root of the module.
func Checkout() (string, error) {
	goMod, err := output(exec.Command("go", "env", "GOMOD"))
	return filepath.Dir(goMod), err
}
