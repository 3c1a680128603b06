package consumer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// wedgedAfter is longer than all the timeouts of one batch, or of one turn of a
// loop, put end to end. An outage ends such work with an error long before.
func (c *Consumer) wedgedAfter(routes int) time.Duration {
	const callsPerRoute = 10
	return 2*time.Minute + time.Duration(callsPerRoute*routes)*(c.cfg.Postgres.Timeout+c.cfg.Redis.Timeout)
}

// Healthy fails only when work has outlived every timeout, which a restart may mend.
func (c *Consumer) Healthy() error {
	if c.db.Filling() {
		// Batches wait for a ledger to be filled, which takes as long as the table is large.
		c.watchdog.restartAll()
	}
	return c.watchdog.overdue()
}

// watchdog knows since when each batch and loop has been at its present work.
// Its lock is held around nothing that can block, so it answers whatever else is stuck.
type watchdog struct {
	mu    sync.Mutex
	tasks map[*task]time.Time
}

// task is a batch or a loop. It is watched from each begin until the next one, or end.
type task struct {
	watchdog *watchdog
	name     string
	limit    time.Duration
}

func (c *Consumer) newTask(name string, routes int) *task {
	return &task{&c.watchdog, name, c.wedgedAfter(routes)}
}

func (t *task) begin() {
	w := t.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tasks == nil {
		w.tasks = map[*task]time.Time{}
	}
	w.tasks[t] = time.Now()
}

func (t *task) end() {
	t.watchdog.mu.Lock()
	defer t.watchdog.mu.Unlock()
	delete(t.watchdog.tasks, t)
}

func (w *watchdog) restartAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for t := range w.tasks {
		w.tasks[t] = time.Now()
	}
}

func (w *watchdog) overdue() error {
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
