package testhost

import "syscall"

// DieWithParentAttrs returns attributes that make the kernel kill the child process
// when its parent exits, so a crashed test leaves no process running.
func DieWithParentAttrs() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
