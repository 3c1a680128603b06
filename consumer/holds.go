package consumer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"oncesink/consumer/route"
	"oncesink/internal/hold"
)

// remindEvery spaces the log lines of a hold that lasts.
const remindEvery = 30 * time.Second

// What can be held, beside topics.
const (
	startSubject  = "start"
	groupSubject  = "group"
	commitSubject = "committing"
)

// holds keeps what is held and why, and logs each hold's start and end.
type holds struct {
	log  *zap.Logger
	mu   sync.Mutex
	held map[string]heldSubject
	// awaited is the dependency that the start is waiting for, failure or not.
	awaited hold.Dependency
}

type heldSubject struct {
	cause         *hold.Error
	since, logged time.Time
}

// await records what the start waits for next; "" ends the start.
func (h *holds) await(dependency hold.Dependency) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.awaited = dependency
}

// set records why subject is held. A nil err ends the hold.
func (h *holds) set(subject string, dependency hold.Dependency, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	current, held := h.held[subject]
	if err == nil {
		if held {
			h.log.Info("resumed", zap.String("subject", subject), zap.Duration("held_for", time.Since(current.since)))
			delete(h.held, subject)
		}
		return
	}
	if !held {
		current.since = time.Now()
	}
	err = hold.Blame(dependency, err)
	current.cause, _ = errors.AsType[*hold.Error](err)
	if time.Since(current.logged) >= remindEvery {
		current.logged = time.Now()
		h.log.Error("holding and retrying; nothing is lost", zap.String("subject", subject), zap.Error(err))
	}
	if h.held == nil {
		h.held = map[string]heldSubject{}
	}
	h.held[subject] = current
}

// refusalLasts outlasts a table's swap, and the moment that a new ACL takes to reach every broker.
const refusalLasts = 2 * time.Second

// needingPerson returns why subject is held, if that has lasted and will not pass by itself.
func (h *holds) needingPerson(subject string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if held, ok := h.held[subject]; ok && time.Since(held.since) >= refusalLasts && route.NeedsPerson(held.cause) {
		return held.cause
	}
	return nil
}

// forget ends the hold of a subject that has gone to another member, and so has not resumed.
func (h *holds) forget(subject string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.held, subject)
}

// current returns what holds each subject that is held.
func (h *holds) current() map[string]hold.Dependency {
	h.mu.Lock()
	defer h.mu.Unlock()
	subjects := map[string]hold.Dependency{}
	if h.awaited != "" {
		subjects[startSubject] = h.awaited
	}
	for subject, held := range h.held {
		subjects[subject] = held.cause.Dependency
	}
	return subjects
}

// Ready returns nil, or which dependency holds what. The causes stay in the
// log: a server's own words may quote a row or a user's name.
func (c *Consumer) Ready() error {
	subjects := c.holds.current()
	var errs []error
	for _, subject := range slices.Sorted(maps.Keys(subjects)) {
		errs = append(errs, fmt.Errorf("%s is held by %s", subject, subjects[subject]))
	}
	return errors.Join(errs...)
}
