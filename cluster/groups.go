package cluster

import (
	"context"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/group"
)

// The range of a PollRequest's SessionTimeout, which the caller checks.
const (
	MinSessionTimeout = 2 * time.Second
	MaxSessionTimeout = time.Hour
)

// MaxPollPartitions is the most partitions that a poll's reply may cover.
const MaxPollPartitions = group.MaxReplyPartitions

type (
	// PollRequest is one call of a group's member.
	PollRequest = group.Request
	// PollReply is what a poll says beside its records.
	PollReply = group.Reply
	// Delivery gathers the records of a poll's reply.
	Delivery = group.Delivery
	// Mark is an offset, with the leader epoch in which it was read.
	Mark = group.Mark
)

// Poll commits the request's ack, joins the group, brings the member's
// partitions in line with it, and has d read them from the committed offsets.
// A group that does not exist begins at start.
func (b *Broker) Poll(ctx context.Context, t Topic, name string, start Origin, r PollRequest, d Delivery) (PollReply, error) {
	ref, err := memberRef(t, name, r.Member)
	if err != nil {
		return PollReply{}, err
	}
	return b.groups.Poll(ctx, ref, r, b.locator(t, start), d)
}

// Ack commits a poll's token, but for the partitions that it returns: there
// the token is stale. Unless offsets is nil, it commits only those partitions
// and only that far.
func (b *Broker) Ack(ctx context.Context, t Topic, name, ack string, offsets map[int]int64) (rejected []int, err error) {
	ref, err := groupRef(t, name)
	if err != nil {
		return nil, err
	}
	return b.groups.Acknowledge(ctx, ref, ack, offsets)
}

// Heartbeat restarts a live member's session timeout.
func (b *Broker) Heartbeat(ctx context.Context, t Topic, name, member string) error {
	ref, err := memberRef(t, name, member)
	if err != nil {
		return err
	}
	return b.groups.Heartbeat(ctx, ref, member)
}

// LeaveGroup frees a member's partitions and ends its waiting poll.
func (b *Broker) LeaveGroup(ctx context.Context, t Topic, name, member string) error {
	ref, err := memberRef(t, name, member)
	if err != nil {
		return err
	}
	return b.groups.Leave(ctx, ref, member)
}

// DeleteGroup forgets a group, with its members and offsets.
func (b *Broker) DeleteGroup(ctx context.Context, t Topic, name string) error {
	ref, err := groupRef(t, name)
	if err != nil {
		return err
	}
	return b.groups.Delete(ctx, ref)
}

func groupRef(t Topic, name string) (group.Ref, error) {
	return group.Ref{Topic: t.Name, TopicID: t.ID, Group: name}, checkName("group", name)
}

func memberRef(t Topic, name, member string) (group.Ref, error) {
	ref, err := groupRef(t, name)
	if err == nil {
		err = checkName("member", member)
	}
	return ref, err
}

func (t Topic) allPartitions() []int {
	all := make([]int, t.Partitions)
	for p := range all {
		all[p] = p
	}
	return all
}
