package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	ps "github.com/shirou/gopsutil/v4/process"

	"oncesink/test/testservers"
)

const groupSize = 3

// group supervises the oncesink processes. Its last seat is taken only during a join.
type group struct {
	*stage
	configFile string
	log        *os.File
	seats      [groupSize + 1]atomic.Pointer[member]
	running    sync.WaitGroup
	closed     atomic.Bool
}

// member is one process.
type member struct {
	*testservers.Child
	started time.Time
	// joined is set once it is past its start-up checks.
	joined atomic.Bool
	// ended holds the signal with which the suite ended it.
	ended atomic.Int32
	// judged is set once it has ended, and any violation has been counted.
	judged atomic.Bool
}

// start fills a seat. A process that exits by itself is judged, and replaced.
func (g *group) start(seat int) error {
	m := &member{started: time.Now()}
	var last string
	child, err := testservers.StartChild(context.Background(), testservers.ChildOptions{
		Argv: []string{g.binary, "run", "-c", g.configFile},
		OnLog: func(line string) {
			last = line
			fmt.Fprintf(g.log, "member %d: %s\n", seat, line)
			if strings.Contains(line, "joining the group") {
				m.joined.Store(true)
			}
		},
	})
	if err != nil {
		return err
	}
	m.Child = child
	g.seats[seat].Store(m)
	if g.closed.Load() {
		m.end(syscall.SIGKILL)
	}
	g.running.Go(func() {
		state := m.State()
		signal := syscall.Signal(m.ended.Load())
		// A start is meant to fail on a table that is missing or closed to it.
		refused := !m.joined.Load() && state.ExitCode() > 0 && g.db.unusableSince(m.started)
		if signal == 0 && !refused || signal == syscall.SIGTERM && !state.Success() {
			g.violation(unexplainedExit, fmt.Sprintf("member %d: %v, after: %s", seat, state, last))
		}
		m.judged.Store(true)
		if signal == 0 {
			time.Sleep(300 * time.Millisecond)
			if err := g.start(seat); err != nil {
				g.violation(unexplainedExit, err.Error())
			}
		}
	})
	return nil
}

func (m *member) end(signal syscall.Signal) {
	m.ended.Store(int32(signal))
	_ = m.Signal(signal) // it may be gone already
}

// joined waits until a seat's process is past its start.
func (g *group) joined(ctx context.Context, seat int) (m *member, err error) {
	err = g.await(ctx, fmt.Sprintf("member %d to start", seat), func() bool {
		m = g.seats[seat].Load()
		return m.joined.Load() && m.Running()
	})
	return m, err
}

// stop ends a seat's process, and leaves the seat empty.
func (g *group) stop(ctx context.Context, seat int, signal syscall.Signal) error {
	m, err := g.joined(ctx, seat)
	if err != nil {
		return err
	}
	m.end(signal)
	return g.await(ctx, fmt.Sprintf("member %d to exit", seat), m.judged.Load)
}

// close ends every process. SIGQUIT leaves their goroutines' stacks in the log.
func (g *group) close() {
	g.closed.Store(true)
	for seat := range g.seats {
		if m := g.seats[seat].Load(); m != nil {
			m.end(syscall.SIGQUIT)
			_ = m.Signal(syscall.SIGCONT)
		}
	}
	g.running.Wait()
}

// memory returns the largest resident size among the members, in MiB.
func (g *group) memory() (largest int) {
	for seat := range g.seats {
		if m := g.seats[seat].Load(); m != nil && m.Running() {
			if info, err := (&ps.Process{Pid: int32(m.PID())}).MemoryInfo(); err == nil {
				largest = max(largest, int(info.RSS>>20))
			}
		}
	}
	return largest
}

func killMember(ctx context.Context, s *stage, rng *rand.Rand) error {
	seat := rng.IntN(groupSize)
	if err := s.group.stop(ctx, seat, syscall.SIGKILL); err != nil {
		return err
	}
	return s.group.start(seat)
}

func stopMemberFor(least, most time.Duration) action {
	return func(ctx context.Context, s *stage, rng *rand.Rand) error {
		m, err := s.group.joined(ctx, rng.IntN(groupSize))
		if err != nil {
			return err
		}
		err = m.Signal(syscall.SIGSTOP)
		pause(ctx, between(rng, least, most))
		return errors.Join(err, m.Signal(syscall.SIGCONT))
	}
}

func joinAndLeave(ctx context.Context, s *stage, rng *rand.Rand) error {
	if err := s.group.start(groupSize); err != nil {
		return err
	}
	pause(ctx, between(rng, 300*time.Millisecond, 2*time.Second))
	return s.group.stop(ctx, groupSize, syscall.SIGTERM)
}

func rollingRestart(ctx context.Context, s *stage, _ *rand.Rand) error {
	for seat := range groupSize {
		if err := s.group.stop(ctx, seat, syscall.SIGTERM); err != nil {
			return err
		}
		if err := s.group.start(seat); err != nil {
			return err
		}
		if _, err := s.group.joined(ctx, seat); err != nil {
			return err
		}
	}
	return nil
}
