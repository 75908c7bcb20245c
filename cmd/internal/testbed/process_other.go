//go:build !linux

package testbed

import "syscall"

// dieWithParentAttrs returns nil, because only Linux can kill a child process
// automatically when its parent exits.
func dieWithParentAttrs() *syscall.SysProcAttr { return nil }
