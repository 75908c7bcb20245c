package simetcd

import (
	_ "unsafe" // For go:linkname.

	_ "go.etcd.io/etcd/client/v3" // Its variables must be initialized before init runs.
)

// watchContextDone is the Done channel of the context under each of clientv3's watch streams. It is
// never closed. It is made outside any bubble, so the goroutine that waits for it is never durably
// blocked, and one open watch would stop a bubble's clock for good.
//
//go:linkname watchContextDone go.etcd.io/etcd/client/v3.valCtxCh
var watchContextDone chan struct{}

// A nil Done channel also means that a context never ends, and no goroutine waits for it.
func init() { watchContextDone = nil }
