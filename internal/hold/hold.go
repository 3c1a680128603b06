// Package hold names the server that is to blame when partitions cannot move.
package hold

import (
	"errors"
	"fmt"
)

// Dependency is a server that can hold partitions. Redis cannot.
type Dependency string

// The dependencies.
const (
	Kafka    Dependency = "kafka"
	Postgres Dependency = "postgres"
	Registry Dependency = "schema_registry"
)

// Error is a failure that keeps partitions where they are.
type Error struct {
	Dependency Dependency
	Err        error
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %v", e.Dependency, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Blame attributes err to a dependency, unless that has been done.
func Blame(dependency Dependency, err error) error {
	if _, blamed := errors.AsType[*Error](err); blamed || err == nil {
		return err
	}
	return &Error{dependency, err}
}
