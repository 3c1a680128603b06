// Package watchdog tells work that is wedged from work that waits out an outage.
package watchdog

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// Watchdog knows since when each batch and loop has been at its present work.
// Its lock is held around nothing that can block, so it answers whatever else is stuck.
type Watchdog struct {
	// perRoute is the time that one route's calls may take in one batch or turn.
	perRoute time.Duration

	mu    sync.Mutex
	tasks map[*Task]time.Time
}

// Task is a batch or a loop. It is watched from each begin until the next one, or end.
type Task struct {
	watchdog *Watchdog
	name     string
	limit    time.Duration
}

// New returns a watchdog for work whose calls to a server time out after callTimeout.
func New(callTimeout time.Duration) *Watchdog {
	const callsPerRoute = 10
	return &Watchdog{perRoute: callsPerRoute * callTimeout, tasks: map[*Task]time.Time{}}
}

// NewTask allows longer than all the timeouts of one batch, or of one turn of
// a loop, put end to end. An outage ends such work with an error long before.
func (w *Watchdog) NewTask(name string, routes int) *Task {
	return &Task{w, name, 2*time.Minute + time.Duration(routes)*w.perRoute}
}

// Begin starts the task's time anew.
func (t *Task) Begin() {
	w := t.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tasks[t] = time.Now()
}

// End stops watching the task.
func (t *Task) End() {
	t.watchdog.mu.Lock()
	defer t.watchdog.mu.Unlock()
	delete(t.watchdog.tasks, t)
}

// RestartAll gives every task its whole time again.
func (w *Watchdog) RestartAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for t := range w.tasks {
		w.tasks[t] = time.Now()
	}
}

// Overdue names the tasks that have outlived their time.
func (w *Watchdog) Overdue() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var lines []string
	for t, began := range w.tasks {
		if age := time.Since(began); age > t.limit {
			lines = append(lines, fmt.Sprintf("wedged: %s has not moved for %s", t.name, age.Round(time.Second)))
		}
	}
	if lines == nil {
		return nil
	}
	slices.Sort(lines)
	return errors.New(strings.Join(lines, "\n"))
}
