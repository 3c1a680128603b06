package testservers

import (
	"context"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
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
	if cmd.Dir, err = checkout(); err != nil {
		return nil, err
	}
	return b, run(cmd)
}

// Close removes the executable.
func (b *Build) Close() error { return b.folder.close() }

// checkout returns the root of the module.
func checkout() (string, error) {
	goMod, err := output(exec.Command("go", "env", "GOMOD"))
	return filepath.Dir(goMod), err
}
