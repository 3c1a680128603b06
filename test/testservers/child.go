package testservers

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// ChildOptions describes a sink to run against throwaway servers.
type ChildOptions struct {
	// Argv is the program and its arguments.
	Argv []string
	// Environ adds NAME=value pairs. No ONCESINK_ variable is inherited, since
	// those outrank a file and may name real servers.
	Environ []string
	Dir     string
	Stdin   io.Reader
	// OnLog, if set, is given each whole line of standard error, without its
	// newline. The last call returns before the child counts as ended.
	OnLog func(line string)
	// Group makes signals reach all that the child has started, too.
	Group bool
}

// Child is a running sink: oncesink, or a program that it is compared with.
// Its methods are safe for concurrent use.
type Child struct {
	cmd            *exec.Cmd
	group          bool
	stdout, stderr capture
	exited         chan struct{}
}

// StartChild starts a sink, which is killed when ctx ends and, on Linux, when this process does.
func StartChild(ctx context.Context, o ChildOptions) (*Child, error) {
	cmd := exec.CommandContext(ctx, o.Argv[0], o.Argv[1:]...)
	c := &Child{cmd: cmd, group: o.Group, stderr: capture{onLine: o.OnLog}, exited: make(chan struct{})}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ONCESINK_") })
	cmd.Env, cmd.Dir = append(inherited, o.Environ...), o.Dir
	cmd.Stdin, cmd.Stdout, cmd.Stderr = o.Stdin, &c.stdout, &c.stderr
	cmd.SysProcAttr = endWithParent()
	cmd.SysProcAttr.Setpgid = o.Group
	cmd.Cancel = func() error { return c.Signal(syscall.SIGKILL) }
	cmd.WaitDelay = 10 * time.Second // a program that the child left behind may hold its output open
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // the status is in ProcessState
		close(c.exited)
	}()
	return c, nil
}

// PID is the process's id.
func (c *Child) PID() int { return c.cmd.Process.Pid }

// Log returns standard error so far.
func (c *Child) Log() string { return c.stderr.String() }

// Stdout returns standard output so far.
func (c *Child) Stdout() string { return c.stdout.String() }

// Exited is closed once the process has ended and all its output has been read.
func (c *Child) Exited() <-chan struct{} { return c.exited }

// Running reports whether the process has yet to end.
func (c *Child) Running() bool {
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

// State waits for the process to end, and tells how it did.
func (c *Child) State() *os.ProcessState {
	<-c.exited
	return c.cmd.ProcessState
}

// Wait waits for the process to end, and fails unless it exited 0.
func (c *Child) Wait() error {
	if state := c.State(); !state.Success() {
		return c.Failure(state.String())
	}
	return nil
}

// Failure returns an error that says what went wrong, with the end of the output.
func (c *Child) Failure(what string) error {
	return fmt.Errorf("%s: %s\n%s%s", filepath.Base(c.cmd.Path), what, tail(c.Stdout()), tail(c.Log()))
}

// Signal sends a signal. It fails if the process has ended.
func (c *Child) Signal(sig syscall.Signal) error {
	if c.group && c.Running() {
		return syscall.Kill(-c.PID(), sig)
	}
	return c.cmd.Process.Signal(sig)
}

// Kill is kill -9, and returns once the process is gone.
func (c *Child) Kill() {
	_ = c.Signal(syscall.SIGKILL) // it may have ended
	<-c.exited
}

// PeakMemory returns the most bytes that the running process has held, on Linux.
// The figure that comes with its exit status will not do: that starts at its parent's.
func (c *Child) PeakMemory() (uint64, error) {
	if !c.Running() {
		return 0, os.ErrProcessDone
	}
	proc, err := procfs.NewProc(c.PID())
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	return status.VmHWM, err
}

// tail is as much of a program's output as an error should quote.
func tail(output string) string { return output[max(0, len(output)-4000):] }

// capture keeps an output, which can be read while the process writes it.
type capture struct {
	onLine  func(string)
	partial []byte // the start of a line that onLine has yet to get; only Write uses it

	mu   sync.Mutex
	text strings.Builder
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	c.text.Write(p)
	c.mu.Unlock()
	if c.onLine != nil {
		lines := bytes.Split(append(c.partial, p...), []byte("\n"))
		c.partial = lines[len(lines)-1]
		for _, line := range lines[:len(lines)-1] {
			c.onLine(string(line))
		}
	}
	return len(p), nil
}

func (c *capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.String()
}
