package replica

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"

	"github.com/millrace-mq/millrace/cluster/internal/member"
)

// fetcherConfig is what all the fetchers of a broker share.
type fetcherConfig struct {
	self     int
	replicas *replicaRegistry
	member   *member.Member
	remote   remoteFunc
	logger   *slog.Logger
	// throttle limits the bytes that this broker receives for moves.
	throttle *moveThrottle
}

// fetchers is the follower's side of replication. It runs one fetcher for each broker that
// leads a partition of which this broker has a replica.
type fetchers struct {
	config   fetcherConfig
	running  sync.WaitGroup
	mu       sync.Mutex
	byLeader map[int]*fetcher
}

// setLeaders starts and stops fetchers so that there is exactly one for each of the given
// brokers. It does not wait for a stopped fetcher, which may be blocked in an fsync.
func (fs *fetchers) setLeaders(ctx context.Context, leaders map[int]bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for leader, f := range fs.byLeader {
		if !leaders[leader] {
			f.stop()
			delete(fs.byLeader, leader)
		}
	}
	for leader := range leaders {
		if fs.byLeader[leader] == nil {
			ctx, stop := context.WithCancel(ctx)
			f := &fetcher{
				fetcherConfig: fs.config, leader: leader, ready: newSendQueue[*Replica](), stop: stop,
				errorLog: rate.Sometimes{Interval: errorLogInterval},
			}
			fs.byLeader[leader] = f
			fs.running.Go(func() { f.run(ctx) })
		}
	}
}

// refetch queues the replica's next fetch with the given leader's fetcher. If that fetcher has
// not started yet, refetch does nothing, because a new fetcher begins with every replica.
func (fs *fetchers) refetch(leader int, r *Replica) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.byLeader[leader]; f != nil {
		f.ready.push(r)
	}
}

// wait blocks until every fetcher has returned. End their context first.
func (fs *fetchers) wait() { fs.running.Wait() }
