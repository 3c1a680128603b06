package consumer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"oncesink/internal/decode"
	"oncesink/internal/kafka"
	"oncesink/sink"
)

// Dependency is a server that can hold partitions. Redis cannot.
type Dependency string

// The dependencies.
const (
	Kafka    Dependency = "kafka"
	Postgres Dependency = "postgres"
	Registry Dependency = "schema_registry"
)

// HoldError is a failure that keeps partitions where they are.
type HoldError struct {
	Dependency Dependency
	Err        error
}

func (e *HoldError) Error() string { return fmt.Sprintf("%s: %v", e.Dependency, e.Err) }
func (e *HoldError) Unwrap() error { return e.Err }

// needsPerson tells a refusal from an outage.
func (e *HoldError) needsPerson() bool {
	switch e.Dependency {
	case Postgres:
		return !sink.Transient(e.Err)
	case Registry:
		return decode.RegistryRefused(e.Err)
	}
	_, tooLarge := errors.AsType[*kgo.ErrDecompressTooLarge](e.Err)
	return tooLarge || kafka.Refused(e.Err)
}

// blame attributes err to a dependency, unless that has been done.
func blame(dependency Dependency, err error) error {
	if _, blamed := errors.AsType[*HoldError](err); blamed || err == nil {
		return err
	}
	return &HoldError{dependency, err}
}

// remindEvery spaces the log lines of a hold that lasts.
const remindEvery = 30 * time.Second

// What can be held, beside topics.
const (
	startSubject  = "start"
	groupSubject  = "group"
	commitSubject = "committing"
)

func topicSubject(name string) string { return "topic " + name }

// holds keeps what is held and why, and logs each hold's start and end.
type holds struct {
	log  *zap.Logger
	mu   sync.Mutex
	held map[string]hold
	// awaited is the dependency that the start is waiting for, failure or not.
	awaited Dependency
}

type hold struct {
	cause         *HoldError
	since, logged time.Time
}

// await records what the start waits for next; "" ends the start.
func (h *holds) await(dependency Dependency) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.awaited = dependency
}

// set records why subject is held. A nil err ends the hold.
func (h *holds) set(subject string, dependency Dependency, err error) {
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
	err = blame(dependency, err)
	current.cause, _ = errors.AsType[*HoldError](err)
	if time.Since(current.logged) >= remindEvery {
		current.logged = time.Now()
		h.log.Error("holding and retrying; nothing is lost", zap.String("subject", subject), zap.Error(err))
	}
	if h.held == nil {
		h.held = map[string]hold{}
	}
	h.held[subject] = current
}

// refusalLasts outlasts a table's swap, and the moment that a new ACL takes to reach every broker.
const refusalLasts = 2 * time.Second

// needingPerson returns why subject is held, if that has lasted and will not pass by itself.
func (h *holds) needingPerson(subject string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if held, ok := h.held[subject]; ok && time.Since(held.since) >= refusalLasts && held.cause.needsPerson() {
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
func (h *holds) current() map[string]Dependency {
	h.mu.Lock()
	defer h.mu.Unlock()
	subjects := map[string]Dependency{}
	if h.awaited != "" {
		subjects[startSubject] = h.awaited
	}
	for subject, hold := range h.held {
		subjects[subject] = hold.cause.Dependency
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
