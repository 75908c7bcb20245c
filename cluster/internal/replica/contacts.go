package replica

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// heardStep keeps a busy exchange from replacing the map on every frame.
const heardStep = 100 * time.Millisecond

// contacts tracks how the other brokers have been in touch.
type contacts struct {
	mu sync.Mutex // orders updates
	// byBroker is replaced, never changed, so that it can be handed out.
	byBroker atomic.Pointer[map[int]isr.Contact]
	// registrations belongs to the review loop.
	registrations map[int]meta.Registration
}

func newContacts() *contacts {
	c := &contacts{registrations: map[int]meta.Registration{}}
	c.byBroker.Store(&map[int]isr.Contact{})
	return c
}

func (c *contacts) all() map[int]isr.Contact { return *c.byBroker.Load() }

func (c *contacts) update(broker int, change func(*isr.Contact)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := maps.Clone(c.all())
	contact := all[broker]
	change(&contact)
	all[broker] = contact
	c.byBroker.Store(&all)
}

func (c *contacts) hear(broker int) {
	if now, last := time.Now(), c.all()[broker]; !last.Following || now.Sub(last.Heard) >= heardStep {
		c.update(broker, func(contact *isr.Contact) { contact.Heard, contact.Following = now, true })
	}
}

// noteRegistrations gives a broker that has just registered time to call,
// instead of holding its predecessor's silence against it.
func (c *contacts) noteRegistrations(live map[int]meta.Live) {
	for broker, l := range live {
		if c.registrations[broker] != l.Registration {
			c.registrations[broker] = l.Registration
			c.update(broker, func(contact *isr.Contact) { contact.Heard = time.Now() })
		}
	}
}
