// Package detector ends the registration of a broker whose process has died, without waiting for
// its etcd lease to expire.
//
// Every broker keeps a connection, called a watch, to every other live broker. It has evidence
// against a registration if its watch was open under that registration, was lost, and the broker's
// port has refused a connection since. Silence is never evidence. When two brokers have evidence,
// the controller revokes the registration's lease. If the suspect is the controller, any broker does.
//
// Evidence can be wrong, because a firewall can refuse connections too. No promise depends on it
// being right. A broker that is alive registers again, and a port that still refuses connections
// gives no evidence against the new registration, because no watch opens under it.
package detector

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

// witnessWait is how long a broker that is asked for evidence waits until it has some. Brokers
// notice a death at slightly different moments.
const witnessWait = 500 * time.Millisecond

// witnessMethod asks whether a broker has evidence against a suspect.
const witnessMethod peer.Method[suspect, bool] = "witness"

var watchStream = peer.Upgrade{Name: "watch", Protocol: "millrace-watch/1"}

// Config holds the parts of the broker that a Detector needs.
type Config struct {
	// ID is this broker's id.
	ID     int
	Client *metastore.Client
	Cache  *metastore.Cache
	Peers  *peer.Client
	Logger *slog.Logger
	// OnRevoke is called once for each registration that this broker decides to end.
	OnRevoke func()
}

// Detector watches the other brokers on behalf of one broker, and accepts their watches.
type Detector struct {
	Config
	// running ends when Run returns, which closes the other brokers' watches.
	running context.Context
	stop    func()

	mu      sync.Mutex
	watches map[suspect]*watch
}

// New returns a Detector that watches nobody until Run is called.
func New(c Config) *Detector {
	d := &Detector{Config: c, watches: map[suspect]*watch{}}
	d.running, d.stop = context.WithCancel(context.Background())
	return d
}

// Run keeps one watch for each registration of another broker, until ctx ends.
func (d *Detector) Run(ctx context.Context) {
	defer d.stop()
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	for {
		view, replaced := d.Cache.Watch()
		d.updateWatches(ctx, view, &goroutines)
		select {
		case <-replaced:
		case <-ctx.Done():
			return
		}
	}
}

func (d *Detector) updateWatches(ctx context.Context, view *meta.View, goroutines *sync.WaitGroup) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for s, w := range d.watches {
		if view.Live[s.Broker].Registration != s.Registration {
			w.stop()
			delete(d.watches, s)
		}
	}
	for id, live := range view.Live {
		s := suspect{id, live.Registration}
		if id == d.ID || live.Level < meta.Level2 || d.watches[s] != nil {
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		w := &watch{remote: d.remote(view, id), logger: d.Logger.With("suspect", id), stop: stop, refused: make(chan struct{})}
		d.watches[s] = w
		goroutines.Go(func() { w.run(ctx) })
		goroutines.Go(func() { d.revokeOnEvidence(ctx, s, w) })
	}
}

func (d *Detector) remote(view *meta.View, id int) peer.Remote {
	return d.Peers.Remote(id, view.Brokers[id].URL)
}

// Routes returns the routes that the other brokers' detectors call.
func (d *Detector) Routes() []peer.Route {
	return []peer.Route{watchStream.Handle(d.acceptWatch), witnessMethod.Handle(d.answerAsWitness)}
}

// acceptWatch keeps another broker's watch open until either broker ends it.
func (d *Detector) acceptWatch(stream io.ReadWriteCloser) { discardUntilClosed(d.running, stream) }

func (d *Detector) answerAsWitness(ctx context.Context, s suspect) (bool, error) {
	d.mu.Lock()
	w := d.watches[s]
	d.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, witnessWait)
	defer cancel()
	return w != nil && w.awaitEvidence(ctx), nil
}
