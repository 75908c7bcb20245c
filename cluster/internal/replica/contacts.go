package replica

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// lastHeardResolution is the least time between two updates of a follower's LastHeard. Each
// update copies the map, which would be too costly for every frame of a busy stream.
const lastHeardResolution = 100 * time.Millisecond

// brokerContacts records when each other broker was last heard from, and whether it is connected.
type brokerContacts struct {
	// mu serializes updates. Readers do not take it.
	mu sync.Mutex
	// byBroker points to a map that is never modified. An update stores a new map.
	byBroker atomic.Pointer[map[int]isr.Contact]
	// registrations holds each broker's last known registration. Only the reviewer's goroutine
	// uses it.
	registrations map[int]meta.Registration
}

func newContacts() *brokerContacts {
	c := &brokerContacts{registrations: map[int]meta.Registration{}}
	c.byBroker.Store(&map[int]isr.Contact{})
	return c
}

// all returns the contacts by broker id. The caller must not modify the map.
func (c *brokerContacts) all() map[int]isr.Contact { return *c.byBroker.Load() }

func (c *brokerContacts) update(broker int, change func(*isr.Contact)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := maps.Clone(c.all())
	contact := all[broker]
	change(&contact)
	all[broker] = contact
	c.byBroker.Store(&all)
}

// recordFrame notes that a frame has just arrived from a follower.
func (c *brokerContacts) recordFrame(broker int) {
	if now, last := time.Now(), c.all()[broker]; !last.Following || now.Sub(last.LastHeard) >= lastHeardResolution {
		c.update(broker, func(contact *isr.Contact) { contact.LastHeard, contact.Following = now, true })
	}
}

// recordRegistrations treats each broker that has a new registration as heard from now. A
// restarted broker thus has time to connect before it counts as silent.
func (c *brokerContacts) recordRegistrations(live map[int]meta.Live) {
	for broker, l := range live {
		if c.registrations[broker] != l.Registration {
			c.registrations[broker] = l.Registration
			c.update(broker, func(contact *isr.Contact) { contact.LastHeard = time.Now() })
		}
	}
}
