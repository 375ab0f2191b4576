package harness

import "syscall"

// dieWithParent keeps a test that panics or times out from leaving a gateway behind.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
