package isr

import (
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// quietAfter is a few missed heartbeats.
const quietAfter = 1500 * time.Millisecond

// ClusterState is what a leader knows beyond its own partition.
type ClusterState struct {
	Now              time.Time
	MaxLag, LeaseTTL time.Duration
	Live             map[int]meta.Live
	Contacts         map[int]Contact
	// Registration is this broker's registration while it is known to be running, else 0.
	Registration meta.Registration
}

// Contact is how another broker has been in touch with this one.
type Contact struct {
	// LastHeard is when it last sent anything as a follower or, if that is later,
	// when it registered.
	LastHeard time.Time
	// Following is whether it has an exchange open.
	Following bool
	// Reachable is whether it also answers calls in the other direction.
	Reachable bool
}

// quiet reports whether a broker has stopped following this one.
func (w ClusterState) quiet(id int) bool {
	contact := w.Contacts[id]
	return !contact.Following || w.Now.Sub(contact.LastHeard) > quietAfter
}
