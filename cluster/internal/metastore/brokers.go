package metastore

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// ErrExpired means that a lease has run out or was revoked.
var ErrExpired = errors.New("the lease has expired")

// Cluster returns the cluster's record. If there is none it founds the
// cluster when told to, and otherwise returns the zero record.
func (c *Client) Cluster(ctx context.Context, found bool) (meta.Cluster, error) {
	key := c.keys.cluster()
	if found {
		fresh := meta.Cluster{Format: meta.SupportedLevel, ID: meta.NewID(), PeerSecret: rand.Text()}
		if _, err := c.write(ctx, when(Unchanged(key, 0)), c.keys.putCluster(fresh)...); err != nil && !errors.Is(err, ErrConflict) {
			return meta.Cluster{}, err
		}
	}
	cluster, _, err := c.readCluster(ctx)
	return cluster, err
}

// Grant starts a lease. etcd counts in whole seconds, so ttl is rounded up.
func (c *Client) Grant(ctx context.Context, ttl time.Duration) (meta.Registration, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	lease, err := c.etcd.Grant(ctx, int64(math.Ceil(ttl.Seconds())))
	if err != nil {
		return 0, unavailable(err)
	}
	return meta.Registration(lease.ID), nil
}

// Renew restarts a lease's time, or returns ErrExpired.
func (c *Client) Renew(ctx context.Context, r meta.Registration) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := c.etcd.KeepAliveOnce(ctx, clientv3.LeaseID(r))
	switch {
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		return ErrExpired
	case err != nil:
		return unavailable(err)
	}
	return nil
}

// Revoke ends a lease, if it has not ended, and with it the keys on it.
func (c *Client) Revoke(ctx context.Context, r meta.Registration) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := c.etcd.Revoke(ctx, clientv3.LeaseID(r)); err != nil && !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return unavailable(err)
	}
	return nil
}

// Register makes a broker known and live; one that was draining still is. It
// returns ErrConflict if the id is live already, or if its known data folder is
// neither b's nor that of was, the broker's record as the caller last saw it.
// It fails if this release does not support the cluster's feature level.
func (c *Client) Register(ctx context.Context, id int, was, b meta.Broker, live meta.Live) (revision int64, err error) {
	for tried := [2]int64{-1, -1}; ; {
		_, clusterRevision, err := c.readCluster(ctx)
		if err != nil {
			return 0, err
		}
		var known meta.Broker
		knownRevision, err := c.get(ctx, c.keys.broker(id), &known)
		if err != nil {
			return 0, err
		}
		revisions := [2]int64{clusterRevision, knownRevision}
		if revisions == tried || known.FolderID != was.FolderID && known.FolderID != b.FolderID {
			return 0, ErrConflict
		}
		tried, b.Draining = revisions, known.Draining
		revision, err = c.write(ctx,
			when(Unchanged(c.keys.live(id), 0), Unchanged(c.keys.broker(id), knownRevision), Unchanged(c.keys.cluster(), clusterRevision)),
			Put(c.keys.broker(id), b), c.putLive(id, live))
		if !errors.Is(err, ErrConflict) {
			return revision, err
		}
	}
}

// UpdateLive rewrites a broker's live record, under the same registration.
func (c *Client) UpdateLive(ctx context.Context, id int, live meta.Live) (revision int64, err error) {
	held := clientv3.Compare(clientv3.LeaseValue(c.keys.live(id)), "=", int64(live.Registration))
	return c.write(ctx, when(held), c.putLive(id, live))
}

func (c *Client) putLive(id int, live meta.Live) clientv3.Op {
	return Put(c.keys.live(id), live, clientv3.WithLease(clientv3.LeaseID(live.Registration)))
}

// Campaign makes the broker the controller, unless there is one.
func (c *Client) Campaign(ctx context.Context, id int, r meta.Registration) error {
	key := c.keys.controller()
	_, err := c.write(ctx, when(Unchanged(key, 0)), Put(key, meta.Controller{Broker: id}, clientv3.WithLease(clientv3.LeaseID(r))))
	return err
}

// Resign ends a controller's term.
func (c *Client) Resign(ctx context.Context, term int64) error {
	_, err := c.write(ctx, when(c.inTerm(term)), clientv3.OpDelete(c.keys.controller()))
	return err
}

func (c *Client) inTerm(term int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.CreateRevision(c.keys.controller()), "=", term)
}

// UpdateBroker replaces the record that had b.Revision.
func (c *Client) UpdateBroker(ctx context.Context, id int, b meta.Broker) (revision int64, err error) {
	return c.write(ctx, when(Unchanged(c.keys.broker(id), b.Revision)), Put(c.keys.broker(id), b))
}

// ForgetBroker removes the record that had b.Revision, unless the broker is live.
func (c *Client) ForgetBroker(ctx context.Context, id int, b meta.Broker) (revision int64, err error) {
	key := c.keys.broker(id)
	return c.write(ctx, when(Unchanged(key, b.Revision), Unchanged(c.keys.live(id), 0)), clientv3.OpDelete(key))
}
