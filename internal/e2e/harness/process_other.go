//go:build !linux

package harness

import "syscall"

// endWithParent has nothing to offer outside Linux.
func endWithParent() *syscall.SysProcAttr { return nil }
