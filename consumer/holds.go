package consumer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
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

// blame attributes err to a dependency, unless that has been done.
func blame(dependency Dependency, err error) error {
	if _, blamed := errors.AsType[*HoldError](err); blamed || err == nil {
		return err
	}
	return &HoldError{dependency, err}
}

// remindEvery spaces the log lines of a hold that lasts.
const remindEvery = 30 * time.Second

// holds keeps what is held and why, and logs each hold's start and end.
type holds struct {
	log  *zap.Logger
	mu   sync.Mutex
	held map[string]hold
}

type hold struct {
	err           error
	since, logged time.Time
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
	current.err = blame(dependency, err)
	if time.Since(current.logged) >= remindEvery {
		current.logged = time.Now()
		h.log.Error("holding and retrying; nothing is lost", zap.String("subject", subject), zap.Error(current.err))
	}
	if h.held == nil {
		h.held = map[string]hold{}
	}
	h.held[subject] = current
}

func (h *holds) err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	var errs []error
	for _, subject := range slices.Sorted(maps.Keys(h.held)) {
		errs = append(errs, fmt.Errorf("%s is held by %w", subject, h.held[subject].err))
	}
	return errors.Join(errs...)
}
