package testbed

import "syscall"

// dieWithParent leaves no process behind when the caller crashes.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
