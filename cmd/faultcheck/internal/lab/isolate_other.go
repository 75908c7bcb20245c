//go:build !linux

package lab

import "syscall"

// Isolate returns nil: only Linux has namespaces.
func Isolate() *syscall.SysProcAttr { return nil }
