package lab

import "syscall"

// NewNamespaceAttrs returns the attributes that start a process in new network, mount and
// PID namespaces. The process is killed when its parent exits, and all of its
// children are killed when it exits.
func NewNamespaceAttrs() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		// With CLONE_NEWNS here rather than in Cloneflags, Go also makes the mounts private, so the
		// child's mounts do not appear in the parent's namespace.
		Unshareflags: syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
		// A separate process group keeps Ctrl-C from reaching the child, so that only
		// the parent handles it.
		Setpgid: true,
	}
}
