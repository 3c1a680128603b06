package testservers

import (
	"errors"
	"slices"
)

// Closers collects what a program has started. The zero value is ready.
type Closers []func() error

// Add registers something to close.
func (c *Closers) Add(closer func() error) { *c = append(*c, closer) }

// Close closes all of it, the latest first.
func (c *Closers) Close() (err error) {
	for _, closer := range slices.Backward(*c) {
		err = errors.Join(err, closer())
	}
	return err
}
