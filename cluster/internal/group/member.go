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
	// movesPerChange leaves room for two comparisons a partition.
	movesPerChange = 60
	// sweptPerJoin is more than one, so that sweeping outruns joining.
	sweptPerJoin = 16
)

// Heartbeat restarts a live member's session timeout.
func (s *Service) Heartbeat(ctx context.Context, ref Ref, member string) error {
	g, err := s.client.Group(ctx, ref.key())
	if err != nil {
		return err
	}
	if presence, live := g.Live[member]; live {
		if err := s.client.Renew(ctx, presence.Lease); !errors.Is(err, metastore.ErrExpired) {
			return err
		}
	}
	return apierr.New(apierr.MemberExpired, "%q is no longer a member of group %q; its next poll joins again", member, ref.Group)
}

// Leave frees a member's partitions and ends its waiting poll.
func (s *Service) Leave(ctx context.Context, ref Ref, member string) error {
	switch g, err := s.client.Group(ctx, ref.key()); {
	case err != nil:
		return err
	case !g.Exists():
		return ref.errNotFound()
	case !isLive(g, member):
		return nil
	default:
		return s.client.Revoke(ctx, g.Live[member].Lease)
	}
}

// arrive makes the poll's member live, has it give up what the target takes
// away, and claims what is free for it.
func (p *poll) arrive(ctx context.Context, g *meta.Group) (err error) {
	if p.Ack != "" {
		if err := checkSession(g, p.Member, p.session); err != nil {
			return err
		}
	}
	if !g.Exists() {
		if g, err = p.found(ctx, p.Ref, p.start); err != nil {
			return err
		}
	}
	if g, err = p.join(ctx, g); err != nil {
		return err
	}
	return p.settle(ctx, g, true)
}

// join returns the group with the member live, under the poll's session and timeout.
func (p *poll) join(ctx context.Context, g *meta.Group) (_ *meta.Group, err error) {
	record := g.Members[p.Member]
	presence, live := g.Live[p.Member]
	timeout := cmp.Or(p.SessionTimeout, defaultSessionTimeout)
	if live && record.Session == p.session && (p.SessionTimeout == 0 || presence.TimeoutMS == timeout.Milliseconds()) {
		return g, nil
	}
	if !live && len(g.Live) >= maxMembers {
		return nil, p.errFull()
	}
	if presence.TimeoutMS != timeout.Milliseconds() {
		// A lease that ends up with no key on it runs out by itself.
		presence.TimeoutMS = timeout.Milliseconds()
		if presence.Lease, err = p.client.Grant(ctx, timeout); err != nil {
			return nil, err
		}
	}
	record.Session = p.session
	change := p.client.ChangeGroup(p.key(), g.Start.Revision)
	change.PutMember(p.Member, record)
	change.PutLiveMember(p.Member, presence)
	for _, name := range forgettable(g, p.Member) {
		change.DeleteMember(name, g.Members[name])
	}
	if g, err = change.Commit(ctx); err == nil && !live && len(g.Live) > maxMembers { // others joined meanwhile
		return nil, cmp.Or(p.client.Revoke(ctx, presence.Lease), p.errFull())
	}
	return g, err
}

func (p *poll) errFull() error {
	return apierr.New(apierr.Conflict, "group %q has %d members, which is the limit", p.Group, maxMembers)
}

// forgettable returns some of the members that are gone, and whose tokens can
// commit nothing any more.
func forgettable(g *meta.Group, joining string) (names []string) {
	needed := map[string]bool{joining: true}
	for _, claim := range g.Claims {
		needed[claim.Member] = true
	}
	for name := range g.Members {
		if !needed[name] && !isLive(g, name) && len(names) < sweptPerJoin {
			names = append(names, name)
		}
	}
	return names
}

// settle adopts g and moves it towards the target, as far as the member can.
// Only a poll that has just arrived may release: one that has waited may have
// been abandoned by a client that is now at work on another's records.
func (p *poll) settle(ctx context.Context, g *meta.Group, release bool) error {
	for {
		topic, err := p.topic(p.cache.View())
		if err != nil {
			return err
		}
		p.state = newState(g, topic.Partitions)
		moves := p.state.claimable(p.Member)
		if release {
			moves = append(p.state.surplus(p.Member), moves...)
		}
		if len(moves) == 0 {
			return nil
		}
		if g, err = p.move(ctx, moves[:min(len(moves), movesPerChange)]); err != nil {
			return err
		}
	}
}

// move releases those of the partitions that the member owns, and claims the others.
func (p *poll) move(ctx context.Context, partitions []int) (*meta.Group, error) {
	s := p.state
	change := p.client.ChangeGroup(p.key(), s.Start.Revision)
	change.ExpectMember(p.Member, s.Members[p.Member])
	change.PutLiveMember(p.Member, s.Live[p.Member]) // which tells the waiting polls
	for _, partition := range partitions {
		claim := claimOf(s.Group, partition)
		if claim.Member != p.Member {
			if claim.Member != "" && !claim.Released {
				change.ExpectAbsent(claim.Member) // joining again would give it back its claims
			}
			claim.Member = p.Member
			claim.Number++
		}
		claim.Released = s.owners[partition] == p.Member
		change.PutClaim(partition, claim)
	}
	return change.Commit(ctx)
}
