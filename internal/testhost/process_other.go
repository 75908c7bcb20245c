//go:build !linux

package testhost

import "syscall"

// DieWithParentAttrs returns nil, because only Linux can kill a child process
// automatically when its parent exits.
func DieWithParentAttrs() *syscall.SysProcAttr { return nil }
