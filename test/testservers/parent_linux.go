package testservers

import "syscall"

// endWithParent keeps a program that is killed, or a test that times out, from leaving members behind.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
