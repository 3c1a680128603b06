package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"oncesink/test/testservers"
)

// process is a running sink.
type process struct {
	cmd     *exec.Cmd
	logFile string
	exited  chan struct{}
	err     error // set before exited closes

	mu   sync.Mutex
	peak float64
}

// startProcess runs a command, in a process group that ends with ctx.
func (b *bench) startProcess(ctx context.Context, env []string, argv ...string) (*process, error) {
	p := &process{cmd: testservers.Command(ctx, argv[0], argv[1:]...), logFile: filepath.Join(b.dir, b.newName("log")), exited: make(chan struct{})}
	output, err := os.Create(p.logFile)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Env = output, output, append(p.cmd.Env, env...)
	p.cmd.SysProcAttr.Setpgid = true
	p.cmd.Cancel = func() error { return syscall.Kill(-p.pid(), syscall.SIGKILL) }
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		p.err = p.cmd.Wait()
		close(p.exited)
	}()
	go func() {
		for pause := time.Millisecond; p.running(); pause = min(2*pause, 20*time.Millisecond) {
			p.peakMiB()
			time.Sleep(pause)
		}
	}()
	return p, nil
}

func (p *process) pid() int { return p.cmd.Process.Pid }

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// peakMiB returns the process's peak memory, as last seen while it ran.
func (p *process) peakMiB() float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running() {
		p.peak = max(p.peak, peakMiB(p.pid()))
	}
	return p.peak
}

// cpu returns what the process and its children have used.
func (p *process) cpu() time.Duration {
	if p.running() {
		return familyCPU(p.pid())
	}
	return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
}

// wait returns once the process has ended, with the end of its output if it failed.
func (p *process) wait() error {
	if <-p.exited; p.err != nil {
		return p.failure(p.err.Error())
	}
	return nil
}

func (p *process) failure(what string) error {
	output, _ := os.ReadFile(p.logFile)
	return fmt.Errorf("%s: %s\n%s", filepath.Base(p.cmd.Path), what, output[max(0, len(output)-3000):])
}

// signal reaches the process and all that it has started.
func (p *process) signal(sig syscall.Signal) {
	if p.running() {
		_ = syscall.Kill(-p.pid(), sig) // it fails only if they have just ended
	}
}

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// addUsage adds the CPU and the highest peak memory of processes that have ended.
func (t *trial) addUsage(s sample, processes ...*process) {
	for _, p := range processes {
		s[sinkCPU] += t.perRecord(p.cpu())
		if peak := p.peakMiB(); peak > s[peakMemory] {
			s[peakMemory] = peak
		}
	}
}

// stallTimeout is how long a sink may make no progress.
const stallTimeout = 2 * time.Minute

// follow calls progress until it reaches 1. It looks seldom while the end is
// far, so as to cost the run little, and every few milliseconds near the end.
func follow(ctx context.Context, progress func() (float64, error), processes ...*process) error {
	start, moved, last := time.Now(), time.Now(), 0.0
	for {
		stopped := slices.IndexFunc(processes, func(p *process) bool { return !p.running() })
		done, err := progress()
		switch {
		case err != nil || done >= 1:
			return err
		case stopped >= 0:
			return processes[stopped].failure("ended early")
		case done > last:
			moved, last = time.Now(), done
		case time.Since(moved) > stallTimeout:
			return processes[0].failure(fmt.Sprintf("stalled at %.0f%%", 100*done))
		}
		pause := 5 * time.Millisecond
		if done > 0 {
			remaining := time.Duration(float64(time.Since(start)) * (1 - done) / done)
			pause = min(max(remaining/10, 3*time.Millisecond), time.Since(start)/10, 100*time.Millisecond)
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
