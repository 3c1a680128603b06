//go:build !linux

package testservers

import "syscall"

// endWithParent has nothing to offer outside Linux.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
