package lab

import "syscall"

// Isolate returns the attributes that start a process with a network, mounts
// and process ids of its own. It dies with its parent, and its children with it.
func Isolate() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		// Unlike a clone flag, this also keeps new mounts from propagating out.
		Unshareflags: syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
		// Ctrl-C is for the parent to act on.
		Setpgid: true,
	}
}
