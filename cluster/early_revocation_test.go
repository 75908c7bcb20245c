package cluster

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// firewall stands between one broker and the others. It can refuse that broker's connections to an address.
type firewall struct {
	mu      sync.Mutex
	refused map[string]bool
	open    map[string][]net.Conn
	// watches counts the watches that the broker has opened.
	watches atomic.Int64
}

func (f *firewall) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.refused[address] {
		_ = conn.Close()
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	f.open[address] = append(f.open[address], conn)
	return watchCountingConn{conn, &f.watches}, nil
}

func (f *firewall) refuse(to *node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	address := to.inbound.listener.Addr().String()
	f.refused[address] = true
	for _, conn := range f.open[address] {
		_ = conn.Close()
	}
}

type watchCountingConn struct {
	net.Conn
	watches *atomic.Int64
}

func (c watchCountingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if bytes.Contains(p[:n], []byte("Upgrade: millrace-watch")) {
		c.watches.Add(1)
	}
	return n, err
}

// newFirewalledCluster starts three brokers, of which broker 1 is the controller, and waits until each
// watches the other two. It returns their firewalls by broker id.
func newFirewalledCluster(t *testing.T, leaseTTL time.Duration) (*testCluster, map[int]*firewall) {
	t.Parallel()
	tc, firewalls := startTestCluster(t, 0, slog.NewTextHandler(t.Output(), nil)), map[int]*firewall{}
	for id := 1; id <= 3; id++ {
		tc.add(id)
		firewalls[id] = &firewall{refused: map[string]bool{}, open: map[string][]net.Conn{}}
		tc.nodes[id].config.LeaseTTL, tc.nodes[id].config.Machine.Dial = leaseTTL, firewalls[id].dial
		tc.start(id)
		tc.eventually("broker 1 is the controller", func() bool { return tc.nodes[id].cache.View().Controller.Broker == 1 })
	}
	for _, f := range firewalls {
		tc.eventually("the watches are open", func() bool { return f.watches.Load() >= 2 })
	}
	return tc, firewalls
}

func TestADeadBrokerIsReplacedLongBeforeItsLeaseExpires(t *testing.T) {
	for name, victim := range map[string]int{"the controller and leader": 1, "a broker that holds no partition": 3} {
		t.Run(name, func(t *testing.T) {
			tc, firewalls := newFirewalledCluster(t, 10*waitTimeout)
			var topic Topic
			if victim == 1 {
				topic = tc.create("orders", 1, 3)
				tc.produce(2, topic, "a")
			}
			tc.kill(victim)
			for _, f := range firewalls {
				f.refuse(tc.nodes[victim])
			}
			tc.eventually("the registration has ended", func() bool { return tc.nodes[2].cache.View().Live[victim].Registration == 0 })
			if victim == 1 {
				tc.produce(2, topic, "b")
				tc.wantRecords(3, topic, "a", "b")
			}
		})
	}
}

func TestAWrongGuessShowsNoOldEndAndIsNotRepeated(t *testing.T) {
	// The lease is long enough for the old leader to still count on it at the end of the test.
	tc, firewalls := newFirewalledCluster(t, 12*time.Second)
	topic, old := tc.create("orders", 1, 3), tc.nodes[1]
	tc.produce(1, topic, "a")
	tc.wantRecords(1, topic, "a")
	old.toEtcd.cut()
	firewalls[2].refuse(old)
	firewalls[3].refuse(old)
	tc.produce(2, topic, "b")

	if chunk, err := old.Read(tc.ctx(), topic, query(0, 0), nil); err != nil || chunk.EndKnown {
		t.Errorf("a read from the replaced leader gave %+v, %v", chunk.Bounds, err)
	}
	if bounds := old.Peek(tc.ctx(), topic, []int{0})[0]; bounds.EndKnown {
		t.Errorf("the replaced leader shows %+v", bounds)
	}
	old.toEtcd.heal()
	tc.eventually("broker 1 has registered again, and asks for its whole lease", func() bool { return tc.nodes[2].cache.View().Live[1].WholeLease })
	tc.awaitISR(2, topic, 1, 2, 3)
}

func TestOneRefusedLinkEndsNoRegistration(t *testing.T) {
	tc, firewalls := newFirewalledCluster(t, waitTimeout)
	before := tc.nodes[1].cache.View().Live[2].Registration
	var questions atomic.Int64
	count := func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if strings.HasSuffix(req.URL.Path, "/witness") {
			questions.Add(1)
		}
		next.ServeHTTP(w, req)
	}
	tc.nodes[3].intercept.Store(&count)
	firewalls[1].refuse(tc.nodes[2])
	tc.eventually("the controller has looked for a second witness three times", func() bool { return questions.Load() >= 3 })
	if now := tc.nodes[1].cache.View().Live[2].Registration; now != before {
		t.Errorf("broker 2's registration went from %d to %d", before, now)
	}
}
