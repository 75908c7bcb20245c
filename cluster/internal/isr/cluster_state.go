package isr

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// stoppedFetchingAfter is how long a follower may send nothing before it counts as gone. It spans
// three heartbeats.
const stoppedFetchingAfter = 1500 * time.Millisecond

// ClusterState holds the facts from outside the partition that a Leader's decisions depend on.
type ClusterState struct {
	Now time.Time
	// MaxLag is how long a follower may stay behind. LeaseTTL is the lifetime of a broker's etcd
	// lease.
	MaxLag, LeaseTTL time.Duration
	// TakeoverWait is how long a new leader removes nobody from the in-sync set. For that long, the
	// previous leader may still show its own high watermark as the partition's end.
	TakeoverWait time.Duration
	// Live and Contacts are keyed by broker id.
	Live     map[int]meta.Live
	Contacts map[int]Contact
	// Registration is this broker's registration, or zero if its etcd lease may have expired.
	Registration meta.Registration
}

// Contact describes the connection between this broker and another one.
type Contact struct {
	// LastHeard is when the other broker last sent a frame as a follower, or when it registered
	// if that is later.
	LastHeard time.Time
	// Following is whether the other broker has a replication stream open to this one.
	Following bool
	// Reachable is whether the other broker also answers this broker's calls.
	Reachable bool
}

// StoppedFetching reports whether a broker has closed its replication stream to this broker, or
// has stopped sending on it.
func (cluster ClusterState) StoppedFetching(id int) bool {
	contact := cluster.Contacts[id]
	return !contact.Following || cluster.Now.Sub(contact.LastHeard) > stoppedFetchingAfter
}
