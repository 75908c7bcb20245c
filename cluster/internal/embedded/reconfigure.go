package embedded

import (
	"context"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// A member's name says which broker runs it.
const namePrefix = "broker-"

func memberName(broker int) string { return namePrefix + strconv.Itoa(broker) }

// ID returns the member's id.
func (m *Member) ID() uint64 { return uint64(m.etcd.Server.MemberID()) }

// ClusterID returns etcd's own id of its cluster.
func (m *Member) ClusterID() uint64 { return uint64(m.etcd.Server.Cluster().ID()) }

// Leader returns the id of the member that this one follows or is, or 0 if it knows no leader.
func (m *Member) Leader() uint64 { return uint64(m.etcd.Server.Leader()) }

// WasRemoved reports whether a member with the id has been removed. Such an id cannot be added again.
func (m *Member) WasRemoved(id uint64) bool { return m.etcd.Server.IsIDRemoved(id) }

// CatchUp returns once the member has applied every entry that was committed before the call. It
// succeeds only if there is a quorum.
func (m *Member) CatchUp(ctx context.Context) error {
	_, err := m.etcd.Server.MemberList(ctx, &etcdserverpb.MemberListRequest{Linearizable: true})
	return err
}

// Members lists the members as of the last entry that this one has applied.
func (m *Member) Members() (members meta.EtcdMembers) {
	for _, stored := range m.etcd.Server.Cluster().Members() {
		member := meta.EtcdMember{ID: uint64(stored.ID), Address: strings.TrimPrefix(stored.PeerURLs[0], "https://"), Learner: stored.IsLearner}
		member.Broker, _ = strconv.Atoi(strings.TrimPrefix(stored.Name, namePrefix))
		if member.ID == m.ID() {
			member.Broker = m.broker // The first member has another name until etcd has published its new one.
		}
		members = append(members, member)
	}
	return members
}

// AddLearner adds a member that does not vote.
func (m *Member) AddLearner(ctx context.Context, learner meta.EtcdMember) error {
	learner.Learner = true
	_, err := m.etcd.Server.AddMember(ctx, toStored(learner))
	return err
}

// Promote makes a learner a voter. etcd checks only that the learner once had nine tenths of the log,
// so the caller must check that it is still running.
func (m *Member) Promote(ctx context.Context, learner meta.EtcdMember) error {
	_, err := m.etcd.Server.PromoteMember(ctx, learner.ID)
	return err
}

// Remove removes a member permanently.
func (m *Member) Remove(ctx context.Context, member meta.EtcdMember) error {
	_, err := m.etcd.Server.RemoveMember(ctx, member.ID)
	return err
}

// UpdateAddress stores a member's new address.
func (m *Member) UpdateAddress(ctx context.Context, member meta.EtcdMember) error {
	_, err := m.etcd.Server.UpdateMember(ctx, toStored(member))
	return err
}

// MoveLeader hands this member's leadership to another voter, and waits until that one leads.
func (m *Member) MoveLeader(ctx context.Context, to meta.EtcdMember) error {
	return m.etcd.Server.MoveLeader(ctx, m.ID(), to.ID)
}

func toStored(m meta.EtcdMember) membership.Member {
	return membership.Member{
		ID:             types.ID(m.ID),
		RaftAttributes: membership.RaftAttributes{PeerURLs: []string{"https://" + m.Address}, IsLearner: m.Learner},
		Attributes:     membership.Attributes{Name: memberName(m.Broker)},
	}
}
