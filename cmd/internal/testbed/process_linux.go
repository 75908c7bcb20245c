package testbed

import "syscall"

// dieWithParentAttrs returns attributes that make the kernel kill the child process
// when its parent exits, so a crashed test leaves no process running.
func dieWithParentAttrs() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
