// Package consumer is the API of consumer groups. It joins the group protocol
// of package group to the records and offsets of the group's topic.
package consumer

import (
	"context"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/group"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
)

// Service serves every consumer group from one broker. It is safe for concurrent use.
type Service struct {
	groups *group.Service
	client *metastore.Client
	topics *topicio.Client
	source reader.Source
}

// NewService returns a Service. Polls read their records from source.
func NewService(groups *group.Service, client *metastore.Client, topics *topicio.Client, source reader.Source) *Service {
	return &Service{groups: groups, client: client, topics: topics, source: source}
}

// Poll commits the request's ack, joins the group, brings the member's
// partitions in line with it, and has d read them from the committed offsets.
// A group that does not exist begins at start.
func (s *Service) Poll(ctx context.Context, t catalog.Topic, name string, start topicio.Origin, r group.Request, d group.Delivery) (group.Reply, error) {
	ref, err := memberRef(t, name, r.Member)
	if err != nil {
		return group.Reply{}, err
	}
	return s.groups.Poll(ctx, ref, r, s.locator(t, start), d)
}

// Ack commits a poll's token, but for the partitions that it returns: there
// the token is stale. Unless offsets is nil, it commits only those partitions
// and only that far.
func (s *Service) Ack(ctx context.Context, t catalog.Topic, name, ack string, offsets map[int]int64) (rejected []int, err error) {
	ref, err := groupRef(t, name)
	if err != nil {
		return nil, err
	}
	return s.groups.Acknowledge(ctx, ref, ack, offsets)
}

// Heartbeat restarts a live member's session timeout.
func (s *Service) Heartbeat(ctx context.Context, t catalog.Topic, name, member string) error {
	ref, err := memberRef(t, name, member)
	if err != nil {
		return err
	}
	return s.groups.Heartbeat(ctx, ref, member)
}

// LeaveGroup frees a member's partitions and ends its waiting poll.
func (s *Service) LeaveGroup(ctx context.Context, t catalog.Topic, name, member string) error {
	ref, err := memberRef(t, name, member)
	if err != nil {
		return err
	}
	return s.groups.Leave(ctx, ref, member)
}

// DeleteGroup forgets a group, with its members and offsets.
func (s *Service) DeleteGroup(ctx context.Context, t catalog.Topic, name string) error {
	ref, err := groupRef(t, name)
	if err != nil {
		return err
	}
	return s.groups.Delete(ctx, ref)
}

func groupRef(t catalog.Topic, name string) (group.Ref, error) {
	return group.Ref{Topic: t.Name, TopicID: t.ID, Group: name}, catalog.CheckName("group", name)
}

func memberRef(t catalog.Topic, name, member string) (group.Ref, error) {
	ref, err := groupRef(t, name)
	if err == nil {
		err = catalog.CheckName("member", member)
	}
	return ref, err
}
