package replica

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/member"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/restorecheck"
	"github.com/millrace-mq/millrace/store"
)

// Config holds the settings and the parts of the broker that a Set needs.
type Config struct {
	// ID is this broker's id.
	ID int
	// MaxLag is how long a follower may stay behind, or a write may hang, before that
	// counts as a fault.
	MaxLag time.Duration
	Dir    *store.Dir
	Client *metastore.Client
	Cache  *metastore.Cache
	Member *member.Member
	Peers  *peer.Client
	Logger *slog.Logger
	// Recorder is called before a change of the metadata is confirmed or makes this broker delete a log.
	Recorder *restorecheck.Recorder

	// MoveBytesPerSecond limits how fast moves copy data to this broker and, separately,
	// how fast they copy data from it. Zero means no limit.
	MoveBytesPerSecond int64

	// OnLead, if it is set, is called on a new goroutine each time this broker begins to
	// lead a partition. ctx ends as soon as that leadership ends, whether through a new
	// epoch, a resignation, the replica's removal or shutdown. Set.Run waits for every call
	// to return. OnLead should return at once for a partition that it has no work for.
	//
	// The call for a new leadership does not wait for the call for an earlier leadership
	// of the same partition. The earlier call can no longer append or read by then.
	OnLead func(ctx context.Context, l *Leader)
}

// Set runs all the replicas of one broker. It only wires the package's parts together,
// and starts and stops them.
type Set struct {
	*localNode
	*fetchServer
	replicas *replicaRegistry
	roles    *roleAssigner
	applier  *viewApplier
	fetchers *fetchers
	reviewer *isrReviewer
	repairer *repairer
	hooks    *leaderHooks
}

// Open checks the data folder against the metadata and opens the logs. Call it after the
// previous process's registration has ended and before this process registers. folderReplaced
// reports whether the broker last ran on a different data folder.
func Open(ctx context.Context, c Config, folderReplaced bool) (*Set, error) {
	check := dataFolderCheck{self: c.ID, dir: c.Dir, client: c.Client, cache: c.Cache, logger: c.Logger}
	preexisting, err := check.reconcileWithMetadata(ctx, folderReplaced)
	if err != nil {
		return nil, err
	}
	s := newSet(c, preexisting)
	s.applier.opener.openMissing(c.Cache.View())
	return s, nil
}

// NewEmpty returns a Set that leaves the data folder untouched. It is for a broker that must not
// serve, whose Config.Cache has an empty view.
func NewEmpty(c Config) *Set { return newSet(c, nil) }

// newSet builds the parts of a Set, each from the parts before it.
func newSet(c Config, preexisting map[meta.PartitionKey]bool) *Set {
	replicas, contacts, applied := newRegistry(), newContacts(), newAppliedRevision()
	reviewDue, repairDue := newSignal(), newSignal()
	remote := func(id int) peer.Remote { return c.Peers.Remote(id, c.Cache.View().Brokers[id].URL) }
	observer := clusterObserver{maxLag: c.MaxLag, cache: c.Cache, member: c.Member, contacts: contacts}

	node := &localNode{self: c.ID, replicas: replicas, applied: applied, recorder: c.Recorder, client: c.Client, cache: c.Cache, member: c.Member, remote: remote}
	node.registrationCheck = newRegistrationCheck(node.askAboutRegistration)
	hooks := &leaderHooks{onLead: c.OnLead, stillLeads: node.stillLeads}
	server := &fetchServer{
		replicas: replicas, contacts: contacts, remote: remote, logger: c.Logger,
		throttle: moveThrottle{bytesPerSecond: c.MoveBytesPerSecond},
		streams:  followerStreams{open: map[int]*followerStream{}},
	}
	fetchers := &fetchers{byLeader: map[int]*fetcher{}, config: fetcherConfig{
		self: c.ID, replicas: replicas, member: c.Member, remote: remote, logger: c.Logger,
		throttle: &moveThrottle{bytesPerSecond: c.MoveBytesPerSecond},
	}}
	roles := &roleAssigner{
		self: c.ID, replicas: replicas, fetchers: fetchers, reviewDue: reviewDue, cache: c.Cache, member: c.Member,
		assigned: map[meta.PartitionKey]metadataRevisions{},
	}
	opener := &logOpener{
		self: c.ID, replicas: replicas, dir: c.Dir, preexisting: preexisting, logger: c.Logger,
		host: &brokerHost{clusterObserver: observer, reviewDue: reviewDue, fetchers: fetchers, leaderHooks: hooks, node: node},
	}
	deleter := &logDeleter{self: c.ID, replicas: replicas, roles: roles, dir: c.Dir, client: c.Client, recorder: c.Recorder, logger: c.Logger}
	return &Set{
		localNode: node, fetchServer: server, replicas: replicas, roles: roles, fetchers: fetchers, hooks: hooks,
		applier: &viewApplier{
			opener: opener, deleter: deleter, roles: roles, applied: applied, client: c.Client, cache: c.Cache, logger: c.Logger,
		},
		reviewer: &isrReviewer{
			replicas: replicas, observer: observer, fetchers: fetchers, due: reviewDue, repairDue: repairDue,
			client: c.Client, logger: c.Logger,
		},
		repairer: &repairer{replicas: replicas, node: node.node, due: repairDue},
	}
}

// remoteFunc returns a client for the other broker that has the given id.
type remoteFunc func(id int) peer.Remote

// Run leads and follows partitions until ctx ends. It then ends every role, turns retention
// off, and waits for the calls of Config.OnLead to return.
func (s *Set) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { s.roles.run(ctx) })
	loops.Go(func() { s.applier.run(ctx) })
	loops.Go(func() { s.reviewer.run(ctx) })
	loops.Go(func() { s.repairer.run(ctx) })
	loops.Wait()
	s.fetchers.wait()
	s.closeStreams()
	s.registrationCheck.close()
	for _, r := range s.replicas.all() {
		r.retire()
		r.log.SetPolicy(store.Policy{})
	}
	s.hooks.wait()
}

// Node returns the broker with the given id. Calls to this broker's own id skip the network.
func (s *Set) Node(id int) peer.Node { return s.node(id) }

// CaughtUp reports whether this broker's replica of the partition has, at some time since
// the process started, held every record that its leader had committed.
func (s *Set) CaughtUp(key meta.PartitionKey) bool {
	r := s.replicas.get(key)
	return r != nil && r.report().CaughtUp
}

// CompactionDelay returns by how much the compaction of this broker's replica of the partition is late.
// held is false if the broker has no such replica open.
func (s *Set) CompactionDelay(key meta.PartitionKey) (_ time.Duration, held bool) {
	r := s.replicas.get(key)
	if r == nil {
		return 0, false
	}
	return r.log.CompactionDelay(), true
}
