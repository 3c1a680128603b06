package decode

import (
	"errors"
	"fmt"
)

// ErrSkip reports a tombstone, or a change that the route skips.
var ErrSkip = errors.New("record skipped")

// RejectError makes a record a dead letter. It holds none of the record's values.
// Any other error but ErrSkip says nothing about the record, and holds its partition.
type RejectError struct {
	// Column is empty where the whole record is at fault.
	Column string
	Reason string
	// malformed marks bytes that are not of the expected format, which a setting may explain.
	malformed bool
}

func (e *RejectError) Error() string {
	if e.Column == "" {
		return e.Reason
	}
	return fmt.Sprintf("column %q: %s", e.Column, e.Reason)
}

func reject(format string, args ...any) error {
	return &RejectError{Reason: fmt.Sprintf(format, args...)}
}

func malformed(format string, args ...any) error {
	return &RejectError{Reason: fmt.Sprintf(format, args...), malformed: true}
}

func errTooDeep() error { return reject("nested deeper than the limit of %d levels", MaxDepth) }

func errTooMany() error {
	return reject("more fields and items than the limit: %d for each byte of the record, and %d in all", valuesPerByte, MaxValues)
}
