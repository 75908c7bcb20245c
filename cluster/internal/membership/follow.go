package membership

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/voters"
)

const (
	// The members are read every busyInterval for busyPeriod after the start and after each change,
	// because one change leads to the next. Otherwise they are read every idleInterval.
	busyInterval = 100 * time.Millisecond
	busyPeriod   = 3 * time.Second
	idleInterval = time.Second
	// waitingLogInterval is how often a broker says that it is still waiting for its cluster.
	waitingLogInterval = 10 * time.Second
)

// awaitQuorum returns once a voter has answered. It gives up only if the key is wrong.
func (n *Node) awaitQuorum(ctx context.Context) error {
	for logAt := time.Now(); ; {
		if err := n.leaveIfReplaced(ctx); err != nil {
			return err
		}
		report, err := n.findMembers(ctx)
		switch {
		case err == nil:
			return n.adopt(report)
		case errors.Is(err, errWrongKey):
			return err
		case ctx.Err() == nil && time.Now().After(logAt):
			n.config.Logger.Warn("waiting for the cluster; a majority of its voters must be running", "error", err)
			logAt = time.Now().Add(waitingLogInterval)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := n.restartMemberIfStopped(); err != nil {
			return err
		}
	}
}

// follow keeps the broker's member and its client's endpoints in line with the list of members.
func (n *Node) follow(ctx context.Context) {
	var failure string
	for interval, changedAt := busyInterval, time.Now(); pause.For(ctx, interval); {
		before := *n.members.Load()
		report, err := n.findMembers(ctx)
		if err == nil {
			err = errors.Join(n.adopt(report), n.restartMemberIfStopped())
		} else if ctx.Err() == nil {
			err = n.restartMemberIfStopped() // Package member already reports that etcd is unavailable.
		}
		if ctx.Err() == nil && err != nil && err.Error() != failure {
			failure = err.Error()
			n.config.Logger.Warn("cannot run this broker's etcd member", "error", err)
		}
		if members := *n.members.Load(); !slices.Equal(before, members) {
			changedAt = time.Now()
		}
		if interval = idleInterval; err == nil && time.Since(changedAt) < busyPeriod && len(report.Members.Voters()) < voters.Wanted {
			interval = busyInterval
		}
	}
}

// adopt acts on a current list of the members.
func (n *Node) adopt(r report) error {
	n.clusterID.Store(r.ClusterID)
	n.members.Store(&r.Members)
	defer n.publishEndpoints()
	if err := n.setOrigin(r.Origin); err != nil {
		return err
	}
	n.record.Voters = r.Members.Voters().Addresses()
	_, listed := r.Members.Find(n.memberID.Load())
	switch hasFiles := embedded.HasMember(n.config.Dir); {
	case r.AskerRemoved || hasFiles && !listed:
		n.config.Logger.Info("this broker's etcd member has been removed")
		return n.dropMember()
	case listed && !hasFiles:
		return n.join(r.Members)
	case n.record.Joining && r.Member == n.memberID.Load():
		return n.finishJoining()
	}
	return n.folder.save(n.record)
}

// join creates and starts the member that the leader has added for this broker.
func (n *Node) join(members meta.EtcdMembers) error {
	n.record.Joining = true
	n.joining.Store(true)
	err := n.folder.save(n.record)
	if err == nil {
		err = n.startMember(members)
	}
	if err != nil {
		return errors.Join(err, n.dropMember())
	}
	n.config.Logger.Info("joining etcd as a learner")
	return nil
}

// finishJoining records that the new member has caught up. Only then does it tell the leader so.
func (n *Node) finishJoining() error {
	finished := n.record
	finished.Joining = false
	if err := n.folder.save(finished); err != nil {
		return err
	}
	n.record = finished
	n.joining.Store(false)
	n.config.Logger.Info("this broker's etcd member has caught up")
	return os.RemoveAll(n.folder.path(removedName))
}

// startMember starts the member in the folder or, given the list of members, a new one.
func (n *Node) startMember(join meta.EtcdMembers) error {
	c := n.config
	member, err := embedded.StartMember(embedded.MemberConfig{
		Dir: c.Dir, Broker: c.Broker, Address: n.address, Join: join, QuotaBytes: c.QuotaBytes, OnDefragmenting: n.publishEndpoints, Logger: c.Logger,
		CertificatesFile: n.folder.path(certificatesName), PrivateKeyFile: n.folder.path(privateKeyName),
	})
	if err != nil {
		return err
	}
	// etcd asks any other member for the id that goes with this address, and that one may lag behind.
	if join != nil && member.ID() != n.memberID.Load() {
		return errors.Join(fmt.Errorf("etcd gave the new member the id %x, not %x", member.ID(), n.memberID.Load()), member.Close())
	}
	n.memberID.Store(member.ID())
	n.clusterID.Store(member.ClusterID())
	n.member.Store(member)
	return nil
}

func (n *Node) stopMember() error {
	if member := n.member.Swap(nil); member != nil {
		return member.Close()
	}
	return nil
}

// restartMemberIfStopped runs a member again that has stopped by itself. That it stopped does not prove
// that it was removed, so its files stay until a list of the members lacks it.
func (n *Node) restartMemberIfStopped() error {
	if member := n.member.Load(); member != nil && !member.Stopped() || !embedded.HasMember(n.config.Dir) {
		return nil
	}
	if err := n.stopMember(); err != nil {
		return err
	}
	if n.record.Joining {
		return n.dropMember()
	}
	return n.startMember(nil)
}

// dropMember gives up the broker's member, if it has one, and offers a new one.
func (n *Node) dropMember() error {
	if err := errors.Join(n.stopMember(), n.folder.setMemberAside(n.record.Joining)); err != nil {
		return err
	}
	n.memberID.Store(1 + rand.Uint64N(math.MaxInt64))
	n.record.Joining = false
	n.joining.Store(false)
	if len(n.record.Voters) == 0 && !Belongs(n.config.Dir) {
		return nil // The folder stays free for another use until it has found its cluster.
	}
	return n.folder.save(n.record)
}
