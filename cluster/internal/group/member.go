package group

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	defaultSessionTimeout = 30 * time.Second
	// claimsPerTxn is the most claims that one etcd transaction changes. Each claim needs up
	// to two comparisons, and etcd allows 128.
	claimsPerTxn = 60
	// removalsPerJoin is the most records of former members that one join deletes. It is more
	// than one, so that they are deleted faster than joins create them.
	removalsPerJoin = 16
)

// Heartbeat restarts a live member's session timeout. ack is as in sessionCheck.
func (s *Service) Heartbeat(ctx context.Context, ref Ref, member, ack string) error {
	checkSession, err := s.sessionCheck(ref, member, ack)
	if err != nil {
		return err
	}
	g, err := s.client.Group(ctx, ref.groupKey())
	if err != nil {
		return err
	}
	if err := checkSession(g); err != nil {
		return err
	}
	if liveRecord, live := g.Live[member]; live {
		if err := s.client.RenewLease(ctx, liveRecord.Lease); !errors.Is(err, metastore.ErrExpired) {
			return err
		}
	}
	return apierr.New(apierr.MemberExpired, "%q is no longer a member of group %q; its next poll joins again", member, ref.Group)
}

// Leave removes a member from the group, which frees its partitions and ends its waiting poll.
// ack is as in sessionCheck.
func (s *Service) Leave(ctx context.Context, ref Ref, member, ack string) error {
	checkSession, err := s.sessionCheck(ref, member, ack)
	if err != nil {
		return err
	}
	return s.updateWithRetries(ctx, ref, nil, func(ctx context.Context, g *meta.Group) error {
		if !g.Exists() {
			return ref.ErrNotFound()
		}
		if err := checkSession(g); err != nil || !isLive(g, member) {
			return err
		}
		// A process that takes the name over keeps the etcd lease, and a revocation cannot be made
		// conditional. So the live record, which such a process rewrites, is deleted first.
		change := s.client.NewGroupChange(ref.groupKey(), g.Start.Revision)
		change.DeleteLiveMember(member, g.Live[member])
		if _, err := change.Commit(ctx); err != nil {
			return err
		}
		return s.client.RevokeLease(ctx, g.Live[member].Lease)
	})
}

// sessionCheck returns a function that fails if another process has taken over the member's name
// since ack was given out. If ack is empty the caller is unknown, and the function never fails.
func (s *Service) sessionCheck(ref Ref, member, ack string) (func(*meta.Group) error, error) {
	if ack == "" {
		return func(*meta.Group) error { return nil }, nil
	}
	t, err := s.signer.verifyForMember(ref, member, ack)
	return func(g *meta.Group) error { return checkSessionNotReplaced(g, member, t.record.Session) }, err
}

// joinAndSyncClaims creates the group if necessary and makes the poll's member live. It then
// releases the partitions that are now assigned to other members, and claims the free ones that
// are assigned to this member.
func (p *poll) joinAndSyncClaims(ctx context.Context, g *meta.Group) (err error) {
	if p.Ack != "" {
		if err := checkSessionNotReplaced(g, p.Member, p.session); err != nil {
			return err
		}
	}
	if !g.Exists() {
		if g, err = p.create(ctx, p.Ref, p.start); err != nil {
			return err
		}
	}
	if g, err = p.join(ctx, g); err != nil {
		return err
	}
	return p.syncClaims(ctx, g, true)
}

// join makes the member live with the poll's session and timeout, and returns the updated
// group. It writes nothing if that is already so.
func (p *poll) join(ctx context.Context, g *meta.Group) (_ *meta.Group, err error) {
	record := g.Members[p.Member]
	liveRecord, live := g.Live[p.Member]
	timeout := cmp.Or(p.SessionTimeout, defaultSessionTimeout)
	if live && record.Session == p.session && (p.SessionTimeout == 0 || liveRecord.TimeoutMS == timeout.Milliseconds()) {
		return g, nil
	}
	if !live && len(g.Live) >= maxMembers {
		return nil, p.errGroupFull()
	}
	if liveRecord.TimeoutMS != timeout.Milliseconds() {
		// If the transaction below fails, this etcd lease is unused and expires by itself.
		lease, granted, err := p.client.GrantLeaseWithTTL(ctx, timeout)
		if err != nil {
			return nil, err
		}
		liveRecord.Lease, liveRecord.TimeoutMS, liveRecord.GrantedMS = lease, timeout.Milliseconds(), 0
		if granted > timeout {
			liveRecord.GrantedMS = granted.Milliseconds()
		}
	}
	record.Session = p.session
	change := p.client.NewGroupChange(p.groupKey(), g.Start.Revision)
	change.PutMember(p.Member, record)
	change.PutLiveMember(p.Member, liveRecord)
	for _, name := range removableMembers(g, p.Member) {
		change.DeleteMember(name, g.Members[name])
	}
	// Other members may have joined concurrently and taken the group past its limit.
	if g, err = change.Commit(ctx); err == nil && !live && len(g.Live) > maxMembers {
		return nil, cmp.Or(p.client.RevokeLease(ctx, liveRecord.Lease), p.errGroupFull())
	}
	return g, err
}

func (p *poll) errGroupFull() error {
	return apierr.New(apierr.Conflict, "group %q has %d members, which is the limit", p.Group, maxMembers)
}

// removableMembers returns up to removalsPerJoin members whose records can be deleted. They are
// no longer live and no claim names them, so their tokens cannot commit anything.
func removableMembers(g *meta.Group, joining string) (names []string) {
	needed := map[string]bool{joining: true}
	for _, claim := range g.Claims {
		needed[claim.Member] = true
	}
	for name := range g.Members {
		if !needed[name] && !isLive(g, name) && len(names) < removalsPerJoin {
			names = append(names, name)
		}
	}
	return names
}

// syncClaims sets p.state from g, and claims the free partitions that are assigned to the
// member. With release, it also releases those that are assigned to other members. Only a poll
// that has just arrived may release. A poll that has been waiting may have been abandoned by
// its client, which may now be processing records from a later poll.
func (p *poll) syncClaims(ctx context.Context, g *meta.Group, release bool) error {
	for {
		topic, err := p.topic(p.cache.View())
		if err != nil {
			return err
		}
		// The polls that shared a commit have the same g, so only the first computes the assignment.
		if p.state = p.recent.get(p.Ref); p.state == nil || p.state.Group != g || len(p.state.holders) != topic.Partitions {
			p.state = newGroupState(g, topic.Partitions)
		}
		changes := p.state.claimablePartitions(p.Member)
		if release {
			changes = append(p.state.partitionsToRelease(p.Member), changes...)
		}
		if len(changes) == 0 {
			return nil
		}
		if g, err = p.claimOrRelease(ctx, changes[:min(len(changes), claimsPerTxn)]); err != nil {
			return err
		}
	}
}

// claimOrRelease releases each of the partitions that the member holds, and claims each of the
// others, in one transaction.
func (p *poll) claimOrRelease(ctx context.Context, partitions []int) (*meta.Group, error) {
	s := p.state
	change := p.client.NewGroupChange(p.groupKey(), s.Start.Revision)
	change.ExpectMemberUnchanged(p.Member, s.Members[p.Member])
	// Rewriting the member's live record wakes the group's waiting polls, because they watch that
	// etcd key.
	change.PutLiveMember(p.Member, s.Live[p.Member])
	for _, partition := range partitions {
		claim := claimOf(s.Group, partition)
		if claim.Member != p.Member {
			if claim.Member != "" && !claim.Released {
				// The previous holder must still be absent, because it gets its claims back
				// if it joins again.
				change.ExpectMemberNotLive(claim.Member)
			}
			claim.Member = p.Member
			claim.Number++
		}
		claim.Released = s.holders[partition] == p.Member
		change.PutClaim(partition, claim)
	}
	return change.Commit(ctx)
}
