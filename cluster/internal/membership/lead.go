package membership

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	etcderrors "go.etcd.io/etcd/server/v3/etcdserver/errors"

	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/voters"
)

const (
	// changeTimeout limits one change of the members.
	changeTimeout = 5 * time.Second
	// handOverTimeout limits the search for the next leader of etcd together with the transfer.
	handOverTimeout = time.Second
)

// Lead changes etcd's members as package voters decides, whenever this broker's member is the leader.
// It returns when ctx ends.
func (n *Node) Lead(ctx context.Context, cache *metastore.Cache) {
	var failure string
	for changedAt := time.Now(); ctx.Err() == nil; {
		view, replaced := cache.Watch()
		interval := idleInterval
		if member := n.member.Load(); member == nil || member.Leader() != member.ID() {
			changedAt = time.Now()
		} else if mayNeedChange(member, view) {
			changed, err := n.changeMembers(ctx, member, cache, time.Since(changedAt))
			if changed {
				changedAt, failure = time.Now(), ""
				continue
			}
			// etcd refuses some changes until the voters have been connected for five seconds.
			if err != nil && err.Error() != failure && ctx.Err() == nil && !errors.Is(err, etcderrors.ErrUnhealthy) {
				failure = err.Error()
				n.config.Logger.Warn("cannot change the members of etcd", "error", err)
			}
			if interval, replaced = busyInterval, nil; err != nil || time.Since(changedAt) > busyPeriod {
				interval = idleInterval
			}
		}
		pause.ForOrUntil(ctx, interval, replaced)
	}
}

// mayNeedChange reports whether there is anything to do that is worth asking the other members about.
func mayNeedChange(leader *embedded.Member, view *meta.View) bool {
	state := stateOf(leader, view, 0)
	for _, m := range state.Members {
		state.CaughtUp[m.ID] = true
	}
	_, ok := voters.Next(state)
	return ok || len(state.Members.Voters()) == 2
}

func stateOf(leader *embedded.Member, view *meta.View, unchanged time.Duration) voters.State {
	live := maps.Clone(view.Live)
	for id, l := range live {
		if leader.WasRemoved(l.Offer.ID) {
			l.Offer = meta.MemberOffer{} // The broker is about to notice, and to offer another member.
			live[id] = l
		}
	}
	return voters.State{Leader: leader.ID(), Members: leader.Members(), CaughtUp: map[uint64]bool{}, Brokers: view.Brokers, Live: live, Unchanged: unchanged}
}

// changeMembers makes the next change, if there is one.
func (n *Node) changeMembers(ctx context.Context, leader *embedded.Member, cache *metastore.Cache, unchanged time.Duration) (changed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	// An older view could lack the broker of a member that the previous leader has just added.
	view, err := cache.Sync(ctx)
	if err != nil || view.Live[n.config.Broker].Stopping {
		return false, err
	}
	state := stateOf(leader, view, unchanged)
	state.CaughtUp = n.askWhoCaughtUp(ctx, state.Members)
	change, ok := voters.Next(state)
	if leader.Leader() != leader.ID() {
		return false, nil
	} else if !ok {
		return false, checkLearnersCatchUp(state)
	}
	apply := map[voters.Action]func(context.Context, meta.EtcdMember) error{
		voters.AddLearner: leader.AddLearner, voters.Promote: leader.Promote, voters.Remove: leader.Remove, voters.UpdateAddress: leader.UpdateAddress,
		voters.MoveLeader: leader.MoveLeader,
	}[change.Action]
	if err := apply(ctx, change.Member); err != nil {
		return false, err
	}
	n.config.Logger.Info("changed the members of etcd", "change", string(change.Action), "member_broker", change.Member.Broker, "reason", change.Reason)
	return true, nil
}

// checkLearnersCatchUp returns an error if a learner whose broker runs has held the changes up for long.
func checkLearnersCatchUp(s voters.State) error {
	for _, m := range s.Members.Learners() {
		if s.Live[m.Broker].Available() && !s.CaughtUp[m.ID] && s.Unchanged > waitingLogInterval {
			return fmt.Errorf("the learner on broker %d has not caught up; check its log, and that this broker can reach %s", m.Broker, m.Address)
		}
	}
	return nil
}

// askWhoCaughtUp returns the members that confirm that they are current. The leader always is.
func (n *Node) askWhoCaughtUp(ctx context.Context, members meta.EtcdMembers) map[uint64]bool {
	answers := make([]bool, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		asking.Go(func() { answers[i] = m.ID == n.memberID.Load() || n.hasCaughtUp(ctx, m) })
	}
	asking.Wait()
	caughtUp := map[uint64]bool{}
	for i, m := range members {
		caughtUp[m.ID] = answers[i]
	}
	return caughtUp
}

func (n *Node) hasCaughtUp(ctx context.Context, m meta.EtcdMember) bool {
	r, err := n.askClusterPort(ctx, m.Address)
	return err == nil && r.Member == m.ID && !r.Joining
}

// HandOver passes etcd's leadership to the first other voter that confirms that it is current. It does
// nothing if this broker does not lead, or is the only voter.
func (n *Node) HandOver(ctx context.Context) error {
	leader := n.member.Load()
	if leader == nil || leader.Stopped() || leader.Leader() != leader.ID() {
		return nil
	}
	others := slices.DeleteFunc(leader.Members().Voters(), func(m meta.EtcdMember) bool { return m.ID == leader.ID() })
	if len(others) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	answers := make(chan meta.EtcdMember, len(others))
	for _, m := range others {
		asking.Go(func() {
			if !n.hasCaughtUp(ctx, m) {
				m = meta.EtcdMember{}
			}
			answers <- m
		})
	}
	for range others {
		if next := <-answers; next.ID != 0 {
			return leader.MoveLeader(ctx, next)
		}
	}
	return errors.New("no other voter is running")
}
