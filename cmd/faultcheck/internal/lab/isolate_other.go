//go:build !linux

package lab

import "syscall"

// NewNamespaceAttrs returns nil, because only Linux has namespaces.
func NewNamespaceAttrs() *syscall.SysProcAttr { return nil }
