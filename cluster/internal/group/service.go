// Package group divides a topic's partitions among the members of a consumer group, and stores
// the group's committed offsets. There is no coordinator. All state is in etcd, and any broker
// can handle any call.
//
//   - One member at a time holds the claim on a partition. Another member can
//     claim it only after the holder has released it in a new poll, has left or
//     has expired.
//   - A commit succeeds only if the claim under which its records were read is
//     still valid. A new holder, a reset and the group's deletion each end it.
//   - An ack token commits only the records of its reply, and cannot be forged.
//   - A poll may read while its commit is in flight, but it sends records only
//     from the claims and offsets that the commit has found in etcd.
//   - Each step is one etcd transaction that leaves the group valid, so a broker
//     may die between any two steps.
//   - A poll that carries a token and has nothing to commit writes nothing.
package group

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	// MaxReplyPartitions is the most partitions that one reply may include, so that its commit
	// fits in one etcd transaction.
	MaxReplyPartitions = 100

	maxMembers        = 1024
	maxGroupsPerTopic = 10_000

	// stepTimeout limits one call of Service.updateWithRetries, including its retries and any wait
	// for partition leaders.
	stepTimeout = 15 * time.Second
)

// Config holds the dependencies of a Service.
type Config struct {
	Client *metastore.Client
	Cache  *metastore.Cache
	// Secret is used to sign ack tokens. It must be the same on every broker, and unknown to
	// clients.
	Secret string
	Logger *slog.Logger
	// Now returns the time of day, which is stored with each commit.
	Now func() time.Time
}

// Service is one broker's access to every group. It is safe for concurrent use.
type Service struct {
	client  *metastore.Client
	cache   *metastore.Cache
	signer  ackSigner
	renewer *etcdLeaseRenewer
	watches *groupWatches
	recent  *recentStates
	now     func() time.Time
}

// New returns a Service. The caller must also call Run.
func New(c Config) *Service {
	return &Service{
		client:  c.Client,
		cache:   c.Cache,
		now:     c.Now,
		signer:  newSigner(c.Secret),
		renewer: newRenewer(c.Client),
		watches: newWatches(c),
		recent:  &recentStates{byRef: map[Ref]*recentState{}},
	}
}

// Run renews members' etcd leases until ctx ends, and then ends every watch and waiting poll.
func (s *Service) Run(ctx context.Context) {
	s.renewer.run(ctx)
	s.watches.close()
}

// Ref names a group.
type Ref struct{ Topic, TopicID, Group string }

func (r Ref) groupKey() meta.GroupKey { return meta.GroupKey{TopicID: r.TopicID, Name: r.Group} }

// topic returns the view's record of the group's topic.
func (r Ref) topic(view *meta.View) (meta.Topic, error) {
	switch topic, ok := view.Topic(r.Topic); {
	case !ok:
		return topic, apierr.New(apierr.TopicNotFound, "topic %q has been deleted", r.Topic)
	case topic.ID != r.TopicID:
		return topic, apierr.New(apierr.TopicReplaced, "topic %q was deleted and made anew", r.Topic)
	default:
		return topic, nil
	}
}

// ErrNotFound returns the error which says that the group does not exist.
func (r Ref) ErrNotFound() error {
	return apierr.New(apierr.GroupNotFound, "topic %q has no group %q; a group begins with its first poll", r.Topic, r.Group)
}

// StartLocator returns the positions at which a new group begins.
type StartLocator func(context.Context) ([]meta.EpochPosition, error)

// create creates a group. It returns metastore.ErrConflict if the group was created
// concurrently or its topic changed.
func (s *Service) create(ctx context.Context, ref Ref, locate StartLocator) (*meta.Group, error) {
	groups, err := s.client.CountGroups(ctx, ref.TopicID)
	if err != nil {
		return nil, err
	} else if groups >= maxGroupsPerTopic {
		return nil, apierr.New(apierr.Conflict, "topic %q has %d groups, which is the limit; delete one that is no longer used", ref.Topic, maxGroupsPerTopic)
	}
	view, err := s.cache.Sync(ctx)
	if err != nil {
		return nil, err
	}
	topic, err := ref.topic(view)
	if err != nil {
		return nil, err
	}
	positions, err := locate(ctx)
	if err != nil {
		return nil, err
	}
	return s.client.CreateGroup(ctx, topic, ref.Group, withPartitionsReset(meta.GroupStart{}, positions))
}

// updateWithRetries reads the group from etcd and calls step with it, and repeats both while step
// returns metastore.ErrConflict. If g is not nil, the first call uses g and skips the read.
func (s *Service) updateWithRetries(ctx context.Context, ref Ref, g *meta.Group, step func(context.Context, *meta.Group) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	for ; ; g = nil {
		if g == nil {
			if g, err = s.client.Group(ctx, ref.groupKey()); err != nil {
				return err
			}
		}
		if err := step(ctx, g); !errors.Is(err, metastore.ErrConflict) {
			return err
		}
	}
}
