package replica

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/isr"
	"github.com/millrace-mq/millrace/cluster/internal/member"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/store"
)

// Config is what a Set works with.
type Config struct {
	ID     int
	MaxLag time.Duration
	Dir    *store.Dir
	Client *metastore.Client
	Cache  *metastore.Cache
	Member *member.Member
	Peers  *peer.Client
	Logger *slog.Logger

	// MoveBytesPerSecond bounds what moves copy to this broker, and what they copy
	// from it, unless it is 0.
	MoveBytesPerSecond int64
}

// Set is all the replicas of one broker. It is that broker's peer.Node.
type Set struct {
	Config
	feeds     feeds
	contacts  *contacts
	pullers   pullers
	reviewDue signal
	repairDue signal
	// sending and receiving limit what moves copy from and to this broker.
	sending, receiving throttle

	// inherited are the partitions whose logs an earlier process made.
	inherited map[meta.PartitionKey]bool

	// assigning is held to give replicas their records or to retire them, and
	// guards assigned, the revisions of the records that each last got.
	assigning sync.Mutex
	assigned  map[meta.PartitionKey]revisions

	mu       sync.RWMutex
	replicas map[meta.PartitionKey]*Replica
	// applied is the revision of the last view acted on in full, and
	// appliedMoved closes when it changes.
	applied      int64
	appliedMoved chan struct{}
}

// Open brings the data folder into line with the metadata and opens the logs.
// Call it after the previous process's registration has ended and before this
// one's begins. newFolder is whether the broker last ran on another folder.
func Open(ctx context.Context, c Config, newFolder bool) (*Set, error) {
	s := &Set{
		Config:       c,
		feeds:        feeds{open: map[int]*feed{}},
		contacts:     newContacts(),
		pullers:      pullers{byLeader: map[int]*puller{}},
		reviewDue:    newSignal(),
		repairDue:    newSignal(),
		sending:      throttle{bytesPerSecond: c.MoveBytesPerSecond},
		receiving:    throttle{bytesPerSecond: c.MoveBytesPerSecond},
		assigned:     map[meta.PartitionKey]revisions{},
		inherited:    map[meta.PartitionKey]bool{},
		replicas:     map[meta.PartitionKey]*Replica{},
		appliedMoved: make(chan struct{}),
	}
	if err := s.takeStock(ctx, newFolder); err != nil {
		return nil, err
	}
	s.openLogs(s.Cache.View())
	return s, nil
}

// Run leads and follows until ctx ends, and then ends every role.
func (s *Set) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { s.roleLoop(ctx) })
	loops.Go(func() { s.applyLoop(ctx) })
	loops.Go(func() { s.reviewLoop(ctx) })
	loops.Go(func() { s.repairLoop(ctx) })
	loops.Wait()
	s.pullers.running.Wait()
	s.feeds.close()
	for _, r := range s.all() {
		r.retire()
	}
}

// Node returns a broker of the cluster, which may be this one.
func (s *Set) Node(id int) peer.Node {
	if id == s.ID {
		return s
	}
	return s.remote(id)
}

func (s *Set) remote(id int) peer.Remote { return s.Peers.Remote(id, s.Cache.View().Brokers[id].URL) }

// CaughtUp reports whether the replica has, since this process began, held
// everything that its leader had committed.
func (s *Set) CaughtUp(key meta.PartitionKey) bool {
	r := s.replica(key)
	return r != nil && r.report().CaughtUp
}

func (s *Set) replica(key meta.PartitionKey) *Replica {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.replicas[key]
}

func (s *Set) all() []*Replica {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.replicas))
}

func (s *Set) world() isr.World {
	now := time.Now()
	return isr.World{
		Now: now, MaxLag: s.MaxLag, LeaseTTL: s.Member.TTL,
		Live:     s.Cache.View().Live,
		Contacts: s.contacts.all(),
		Lease:    s.Member.ActiveRegistration(now),
	}
}

func (s *Set) reviewSoon() { s.reviewDue.raise() }
