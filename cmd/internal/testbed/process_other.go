//go:build !linux

package testbed

import "syscall"

// dieWithParent returns nil, because only Linux can kill a child process
// automatically when its parent exits.
func dieWithParent() *syscall.SysProcAttr { return nil }
