package testservers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	ps "github.com/shirou/gopsutil/v4/process"
)

// watchdog outlives its parent, which a signal handler cannot do after kill -9.
// Each line that it reads lists the server's processes. When the pipe closes,
// it ends the last ones listed and removes the server's folder.
const watchdog = `while read -r line; do pids=$line; done
if [ -n "$pids" ]; then kill -"$2" $pids; kill -CONT $pids; sleep 1; fi
rm -rf "$1"`

const startTimeout = 3 * time.Minute

var errNotLocal = errors.New("the server is not a local process: start it with the Local option")

// Process is a local server that can be killed, frozen and started again on the
// same port and data. It is nil in a server that runs in a container.
type Process struct {
	// Dir is the server's private folder, which Close removes.
	Dir string

	argv  []string
	owner *syscall.Credential // nil for the current user
	quit  syscall.Signal      // ends the server at once, with all that it holds
	ready func(context.Context) error

	guard     *exec.Cmd
	guardPipe io.WriteCloser

	mu     sync.Mutex
	pid    int
	exited chan struct{} // nil before the first start
}

// newProcess makes a folder for a server and puts a watchdog on it.
func newProcess(name string, owner *syscall.Credential, quit syscall.Signal) (*Process, error) {
	parent := ""
	if owner != nil {
		parent = "/tmp" // root's own TMPDIR may be closed to the owner
	}
	dir, err := os.MkdirTemp(parent, "oncesink-"+name+"-")
	if err != nil {
		return nil, err
	}
	p := &Process{Dir: dir, owner: owner, quit: quit}
	p.guard = exec.Command("sh", "-c", watchdog, "watchdog", dir, fmt.Sprint(int(quit)))
	p.guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if p.guardPipe, err = p.guard.StdinPipe(); err == nil {
		err = p.guard.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	if err := p.own(dir); err != nil {
		return nil, errors.Join(err, p.close())
	}
	return p, nil
}

func (p *Process) own(path string) error {
	if p.owner == nil {
		return nil
	}
	return os.Chown(path, int(p.owner.Uid), int(p.owner.Gid))
}

func (p *Process) path(name string) string { return filepath.Join(p.Dir, name) }

// writeFiles puts files, by name, in the folder, for the server's user alone.
func (p *Process) writeFiles(files map[string]string) error {
	for name, content := range files {
		if err := os.WriteFile(p.path(name), []byte(content), 0o600); err != nil {
			return err
		}
		if err := p.own(p.path(name)); err != nil {
			return err
		}
	}
	return nil
}

// command runs a program in the server's folder, as the server's user.
func (p *Process) command(ctx context.Context, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = p.Dir
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: p.owner}
	return cmd
}

// Restart kills the server if it is running, starts it on the same port and
// data, and waits until it answers.
func (p *Process) Restart(ctx context.Context) error {
	if err := p.Kill(); err != nil {
		return err
	}
	if err := p.launch(ctx); err != nil {
		return err
	}
	return p.await(ctx)
}

func (p *Process) launch(ctx context.Context) error {
	log, err := os.OpenFile(p.path("server.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := p.command(context.WithoutCancel(ctx), p.argv...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	p.mu.Lock()
	p.pid, p.exited = cmd.Process.Pid, exited
	p.mu.Unlock()
	p.watch(cmd.Process.Pid)
	go func() {
		_ = cmd.Wait() // a server that ends by itself leaves the reason in its log
		p.watch()
		close(exited)
	}()
	return nil
}

// watch replaces the watchdog's list, so that it never signals a reused ID.
func (p *Process) watch(pids ...int) {
	_, _ = fmt.Fprintln(p.guardPipe, strings.Trim(fmt.Sprint(pids), "[]"))
}

// await waits until the server answers, and fails early if it exits.
func (p *Process) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	err := Poll(ctx, func(ctx context.Context) error {
		if p.PID() == 0 {
			cancel()
			return errors.New("the server exited")
		}
		return p.ready(ctx)
	})
	if err != nil {
		return fmt.Errorf("start %s: %w\n%s", filepath.Base(p.argv[0]), err, tail(p.Log()))
	}
	return nil
}

// Log returns what the server has printed, over all its starts.
func (p *Process) Log() string {
	if p == nil {
		return ""
	}
	log, _ := os.ReadFile(p.path("server.log"))
	return string(log)
}

// PID returns the ID of the server's main process, or 0 when it is not running.
func (p *Process) PID() int {
	if p == nil {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.exited:
		return 0
	default:
		return p.pid
	}
}

// PIDs returns the main process, then its children, such as Postgres's backends.
func (p *Process) PIDs() []int {
	pid := p.PID()
	if pid == 0 {
		return nil
	}
	pids := []int{pid}
	children, _ := (&ps.Process{Pid: int32(pid)}).Children() // none is reported as an error
	for _, child := range children {
		pids = append(pids, int(child.Pid))
	}
	return pids
}

// Freeze stops the server and its children with SIGSTOP. Connections stay open.
func (p *Process) Freeze() error {
	if p == nil {
		return errNotLocal
	}
	pid := p.PID()
	if pid == 0 {
		return nil
	}
	// The parent goes first, so that it starts no child that the list would miss.
	if err := signal(syscall.SIGSTOP, pid); err != nil {
		return err
	}
	pids := p.PIDs()
	p.watch(pids...)
	return signal(syscall.SIGSTOP, pids...)
}

// Thaw lets a frozen server continue.
func (p *Process) Thaw() error {
	if p == nil {
		return errNotLocal
	}
	pids := p.PIDs()
	if len(pids) > 0 {
		p.watch(pids[0])
	}
	return signal(syscall.SIGCONT, pids...)
}

// Kill crashes the server and its children with SIGKILL, and waits until they
// are gone. It does nothing to a server that is not running.
func (p *Process) Kill() error {
	if err := p.Freeze(); err != nil {
		return err
	}
	return p.end(syscall.SIGKILL, p.PIDs())
}

// end signals pids, and waits for the main process and for each of them.
func (p *Process) end(sig syscall.Signal, pids []int) error {
	if err := signal(sig, pids...); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return Poll(ctx, func(context.Context) error {
		if p.PID() != 0 {
			return errors.New("the server is still running")
		}
		for _, pid := range pids {
			if running(pid) {
				return fmt.Errorf("process %d is still running", pid)
			}
		}
		return nil
	})
}

// close ends the server and removes its folder.
func (p *Process) close() error {
	var err error
	if pid := p.PID(); pid != 0 {
		err = errors.Join(p.Thaw(), p.end(p.quit, []int{pid}))
	}
	return errors.Join(err, p.guardPipe.Close(), p.guard.Wait())
}

// running is false for a zombie, which holds nothing, and which an orphan
// stays where nothing reaps it.
func running(pid int) bool {
	status, err := (&ps.Process{Pid: int32(pid)}).Status()
	return err == nil && status[0] != ps.Zombie
}

func signal(sig syscall.Signal, pids ...int) error {
	for _, pid := range pids {
		if err := syscall.Kill(pid, sig); err != nil && !errors.Is(err, syscall.ESRCH) {
			return fmt.Errorf("signal process %d: %w", pid, err)
		}
	}
	return nil
}

// run waits for a command, and puts its output in the error if it fails.
func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, tail(string(out)))
	}
	return nil
}

// Poll calls try until it succeeds or ctx ends, and then returns its last error.
func Poll(ctx context.Context, try func(context.Context) error) error {
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		err := try(attempt)
		cancel()
		if err == nil {
			return nil
		}
		if Sleep(ctx, pause) != nil {
			return fmt.Errorf("%w (%w)", err, ctx.Err())
		}
	}
}

// Sleep waits for d, and fails if ctx has ended by then.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// closeOnError, deferred, keeps a start that fails from leaving anything behind.
func closeOnError(err *error, stop func() error) {
	if *err != nil {
		*err = errors.Join(*err, stop())
	}
}

func closeAll[S any](servers []S, stop func(S) error) (err error) {
	for _, server := range servers {
		err = errors.Join(err, stop(server))
	}
	return err
}
