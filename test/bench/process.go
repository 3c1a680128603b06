package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"oncesink/test/testservers"
)

// process is a running sink whose memory is sampled, so that its peak outlasts it.
type process struct {
	*testservers.Child

	mu   sync.Mutex
	peak uint64
}

// startProcess runs a command, in a process group that ends with ctx.
func startProcess(ctx context.Context, env []string, argv ...string) (*process, error) {
	child, err := testservers.StartChild(ctx, testservers.ChildOptions{Argv: argv, Environ: env, Group: true})
	if err != nil {
		return nil, err
	}
	p := &process{Child: child}
	go func() {
		for pause := time.Millisecond; p.Running(); pause = min(2*pause, 20*time.Millisecond) {
			p.peakMiB()
			time.Sleep(pause)
		}
	}()
	return p, nil
}

// peakMiB returns the process's peak memory, as last seen while it ran.
func (p *process) peakMiB() float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if peak, err := p.PeakMemory(); err == nil {
		p.peak = max(p.peak, peak)
	}
	return float64(p.peak) / (1 << 20)
}

// cpu returns what the process and its children have used.
func (p *process) cpu() time.Duration {
	if p.Running() {
		return familyCPU(p.PID())
	}
	return p.State().UserTime() + p.State().SystemTime()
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
		stopped := slices.IndexFunc(processes, func(p *process) bool { return !p.Running() })
		done, err := progress()
		switch {
		case err != nil || done >= 1:
			return err
		case stopped >= 0:
			return processes[stopped].Failure("ended early")
		case done > last:
			moved, last = time.Now(), done
		case time.Since(moved) > stallTimeout:
			return processes[0].Failure(fmt.Sprintf("stalled at %.0f%%", 100*done))
		}
		pause := 5 * time.Millisecond
		if done > 0 {
			remaining := time.Duration(float64(time.Since(start)) * (1 - done) / done)
			pause = min(max(remaining/10, 3*time.Millisecond), time.Since(start)/10, 100*time.Millisecond)
		}
		if err := testservers.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
