// Package group shares a topic's partitions among the members of a consumer
// group, and remembers how far the group got. There is no coordinator: all
// state is in etcd, and any broker takes any call.
//
//   - A partition has one owner at a time. It passes on only when its owner
//     arrives with a new poll, leaves or expires.
//   - A commit compares the claim under which its records were read. A new
//     owner, a reset and the group's deletion each end the claim.
//   - A token commits just the records of its reply, and cannot be forged.
//   - Each step is one transaction that leaves a valid group, so a broker may
//     die between any two.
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
	// MaxReplyPartitions lets a reply's commit fit in one transaction.
	MaxReplyPartitions = 100

	maxMembers        = 1024
	maxGroupsPerTopic = 10_000

	// stepTimeout bounds a step's retries, with its wait for leaders.
	stepTimeout = 15 * time.Second
)

// Config is what a Service works with.
type Config struct {
	Client *metastore.Client
	Cache  *metastore.Cache
	// Secret is the same on every broker, and unknown to clients.
	Secret string
	Logger *slog.Logger
}

// Service is one broker's access to every group. It is safe for concurrent use.
type Service struct {
	client  *metastore.Client
	cache   *metastore.Cache
	sealer  sealer
	keeper  *keeper
	watches *watches
}

// New returns a Service, which needs Run to be running.
func New(c Config) *Service {
	return &Service{
		client:  c.Client,
		cache:   c.Cache,
		sealer:  newSealer(c.Secret),
		keeper:  newKeeper(c.Client),
		watches: newWatches(c),
	}
}

// Run renews members' leases until ctx ends, and then ends every watch and
// waiting poll.
func (s *Service) Run(ctx context.Context) {
	s.keeper.run(ctx)
	s.watches.close()
}

// Ref names a group.
type Ref struct{ Topic, TopicID, Group string }

func (r Ref) key() meta.GroupKey { return meta.GroupKey{TopicID: r.TopicID, Name: r.Group} }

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

func (r Ref) errNotFound() error {
	return apierr.New(apierr.GroupNotFound, "topic %q has no group %q; a group begins with its first poll", r.Topic, r.Group)
}

// Locator finds the places at which a new group begins.
type Locator func(context.Context) ([]meta.EpochPosition, error)

// found makes a group that was absent. It may return metastore.ErrConflict.
func (s *Service) found(ctx context.Context, ref Ref, locate Locator) (*meta.Group, error) {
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
	marks, err := locate(ctx)
	if err != nil {
		return nil, err
	}
	return s.client.CreateGroup(ctx, topic, ref.Group, restart(meta.GroupStart{}, marks))
}

// update calls step with a group as etcd has it, and again after each
// conflict. The first call gets g, unless that is nil.
func (s *Service) update(ctx context.Context, ref Ref, g *meta.Group, step func(context.Context, *meta.Group) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	for ; ; g = nil {
		if g == nil {
			if g, err = s.client.Group(ctx, ref.key()); err != nil {
				return err
			}
		}
		if err := step(ctx, g); !errors.Is(err, metastore.ErrConflict) {
			return err
		}
	}
}
