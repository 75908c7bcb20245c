package lab

import "syscall"

// Isolate returns the attributes that start a process in new network, mount and
// PID namespaces. The process is killed when its parent exits, and all of its
// children are killed when it exits.
func Isolate() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		// Unlike a clone flag, this also keeps new mounts from propagating out.
		Unshareflags: syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
		// A separate process group keeps Ctrl-C from reaching the child, so that only
		// the parent handles it.
		Setpgid: true,
	}
}
