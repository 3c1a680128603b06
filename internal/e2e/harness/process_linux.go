package harness

import "syscall"

// endWithParent keeps a test process that times out from leaving members behind.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
