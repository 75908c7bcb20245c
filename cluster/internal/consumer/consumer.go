// Package consumer is the API of consumer groups. It combines package group, which assigns
// partitions and stores offsets, with reading the records of the group's topic.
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

// Poll commits the request's ack, joins the member to the group, and claims or releases
// partitions to match the group's assignment. It then calls d to read the member's partitions
// from their committed offsets. If the group does not exist, Poll creates it at the origin
// start.
func (s *Service) Poll(ctx context.Context, t catalog.Topic, name string, start topicio.Origin, r group.Request, d group.Delivery) (group.Reply, error) {
	ref, err := memberRef(t, name, r.Member)
	if err != nil {
		return group.Reply{}, err
	}
	return s.groups.Poll(ctx, ref, r, s.startOffsetLocator(t, start), d)
}

// Ack commits the offsets in a poll's ack token. It returns the partitions that it did not
// commit because their claim has ended. If offsets is not nil, it commits only the partitions
// in that map, and only up to the given offsets.
func (s *Service) Ack(ctx context.Context, t catalog.Topic, name, ack string, offsets map[int]int64) (rejected []int, err error) {
	ref, err := groupRef(t, name)
	if err != nil {
		return nil, err
	}
	return s.groups.Acknowledge(ctx, ref, ack, offsets)
}

// Heartbeat is HeartbeatAs for whichever process has the member's name.
func (s *Service) Heartbeat(ctx context.Context, t catalog.Topic, name, member string) error {
	return s.HeartbeatAs(ctx, t, name, member, "")
}

// HeartbeatAs restarts a live member's session timeout. If ack is not empty, it fails when another
// process has taken over the member's name since ack was given out.
func (s *Service) HeartbeatAs(ctx context.Context, t catalog.Topic, name, member, ack string) error {
	ref, err := memberRef(t, name, member)
	if err != nil {
		return err
	}
	return s.groups.Heartbeat(ctx, ref, member, ack)
}

// LeaveGroup is LeaveGroupAs for whichever process has the member's name.
func (s *Service) LeaveGroup(ctx context.Context, t catalog.Topic, name, member string) error {
	return s.LeaveGroupAs(ctx, t, name, member, "")
}

// LeaveGroupAs removes a member from the group, which frees its partitions and ends its waiting
// poll. ack is as in HeartbeatAs.
func (s *Service) LeaveGroupAs(ctx context.Context, t catalog.Topic, name, member, ack string) error {
	ref, err := memberRef(t, name, member)
	if err != nil {
		return err
	}
	return s.groups.Leave(ctx, ref, member, ack)
}

// DeleteGroup deletes a group, with its members and offsets.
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
