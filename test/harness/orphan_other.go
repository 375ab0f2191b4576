//go:build !linux

package harness

import "syscall"

// dieWithParent does nothing here: only Linux can signal a child whose parent has died.
func dieWithParent() *syscall.SysProcAttr { return nil }
