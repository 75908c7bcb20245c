package cluster

import (
	"context"
	"net"
	"time"

	"github.com/millrace-mq/millrace/store"
)

// Machine is the disk, the network and the wall clock that a broker runs on. A field that is nil
// stands for the operating system's. The embedded etcd always uses the operating system's.
type Machine struct {
	// FS holds the data folder.
	FS store.FS
	// Dial opens the connections to other brokers, to an external etcd and to push endpoints.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Now returns the time of day, which is stored in logs and by which records become due and
	// leases on records end. Timeouts use the monotonic clock instead.
	Now func() time.Time
}
