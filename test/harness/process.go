package harness

import (
	"context"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"oncesink/test/testservers"
)

// patience is long because it only matters to a test that is about to fail.
const patience = 90 * time.Second

// Command is one use of the binary.
type Command struct {
	Args []string
	// Environ adds NAME=value pairs. No ONCESINK_ variable is inherited.
	Environ []string
	Stdin   io.Reader
	Dir     string
	// Binary replaces the shared build.
	Binary string
}

// Process is a running oncesink. It is killed when the test ends, its output is
// shown if the test failed, and a data race or a panic in it fails the test.
type Process struct {
	t     testing.TB
	args  []string
	child *testservers.Child
}

// Start starts the binary with exactly these arguments.
func Start(t testing.TB, c Command) *Process {
	t.Helper()
	if c.Binary == "" {
		c.Binary = testservers.Binary(t)
	}
	child, err := testservers.StartChild(context.Background(), testservers.ChildOptions{
		Argv:    append([]string{c.Binary}, c.Args...),
		Environ: append([]string{"GORACE=atexit_sleep_ms=0"}, c.Environ...),
		Dir:     c.Dir,
		Stdin:   c.Stdin,
	})
	if err != nil {
		t.Fatal(err)
	}
	p := &Process{t: t, args: c.Args, child: child}
	t.Cleanup(p.finish)
	return p
}

func (p *Process) finish() {
	p.Kill()
	log := p.Log()
	if strings.Contains(log, "WARNING: DATA RACE") || strings.Contains(log, "\ngoroutine ") {
		p.t.Error("oncesink had a data race, or dumped its goroutines")
	}
	if p.t.Failed() {
		const most = 8 << 10
		if len(log) > 2*most {
			log = log[:most] + "\n[…]\n" + log[len(log)-most:]
		}
		p.t.Logf("oncesink %s (pid %d, %s)\n%.4000s%s", strings.Join(p.args, " "), p.PID(), p.child.State(), p.Stdout(), log)
	}
}

// PID is the process's id.
func (p *Process) PID() int { return p.child.PID() }

// Log returns standard error so far.
func (p *Process) Log() string { return p.child.Log() }

// Stdout returns standard output so far.
func (p *Process) Stdout() string { return p.child.Stdout() }

// Lines returns the log's lines that contain every one of parts.
func (p *Process) Lines(parts ...string) []string {
	var lines []string
	for line := range strings.Lines(p.Log()) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			lines = append(lines, line)
		}
	}
	return lines
}

// WaitLog waits for a line that contains every one of parts, and returns the first.
func (p *Process) WaitLog(parts ...string) string {
	p.t.Helper()
	testservers.Eventually(p.t, "a log line with "+strings.Join(parts, " and "), func() bool {
		return !p.Running() || len(p.Lines(parts...)) > 0
	})
	lines := p.Lines(parts...)
	if len(lines) == 0 {
		p.t.Fatalf("oncesink ended with no log line with %q", parts)
	}
	return lines[0]
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool { return p.child.Running() }

// Signal sends a signal.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	if err := p.child.Signal(signal); err != nil {
		p.t.Fatalf("send %s: %v", signal, err)
	}
}

// Freeze sends SIGSTOP.
func (p *Process) Freeze() { p.t.Helper(); p.Signal(syscall.SIGSTOP) }

// Thaw sends SIGCONT.
func (p *Process) Thaw() { p.t.Helper(); p.Signal(syscall.SIGCONT) }

// Kill is kill -9, and returns once the process is gone.
func (p *Process) Kill() { p.child.Kill() }

// Stop sends SIGTERM, after which the process must exit 0.
func (p *Process) Stop() Result {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait().WantStatus(0)
}

// Wait waits for the process to end by itself.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.child.Exited():
	case <-time.After(patience):
		p.t.Fatalf("oncesink still runs after %s", patience)
	}
	return Result{Status: p.child.State().ExitCode(), Stdout: p.Stdout(), Stderr: p.Log(), t: p.t}
}

// Result is what a finished process left.
type Result struct {
	// Status is -1 where a signal ended the process.
	Status         int
	Stdout, Stderr string

	t testing.TB
}

// WantStatus fails the test unless the process exited with this status.
func (r Result) WantStatus(status int) Result {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("exit status %d, want %d", r.Status, status)
	}
	return r
}

// WantStdout fails the test unless standard output contains each of parts.
func (r Result) WantStdout(parts ...string) Result {
	r.t.Helper()
	return r.want("standard output", r.Stdout, parts)
}

// WantStderr fails the test unless standard error contains each of parts.
func (r Result) WantStderr(parts ...string) Result {
	r.t.Helper()
	return r.want("standard error", r.Stderr, parts)
}

func (r Result) want(name, text string, parts []string) Result {
	r.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.t.Errorf("%s lacks %q", name, part)
		}
	}
	return r
}
