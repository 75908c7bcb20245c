package metastore

import (
	"context"
	"crypto/rand"
	"errors"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Cluster returns the cluster's record. If there is none, it creates a new cluster if create is
// true, and otherwise returns the zero record.
func (c *Client) Cluster(ctx context.Context, create bool) (meta.Cluster, error) {
	key := c.keys.cluster()
	if create {
		fresh := meta.Cluster{Format: meta.SupportedLevel, ID: meta.NewID(), PeerSecret: rand.Text()}
		if _, err := c.write(ctx, conditions(Unchanged(key, 0)), c.keys.putClusterOps(fresh)...); err != nil && !errors.Is(err, ErrConflict) {
			return meta.Cluster{}, err
		}
	}
	cluster, _, err := c.readCluster(ctx)
	return cluster, err
}

// Registration reads a broker's registration directly from etcd. It returns 0 if the broker has none.
func (c *Client) Registration(ctx context.Context, id int) (meta.Registration, error) {
	reply, err := c.readWithCounterCheck(ctx, clientv3.OpGet(c.keys.liveBroker(id)))
	if err != nil {
		return 0, err
	}
	if kvs := reply.Responses[0].GetResponseRange().Kvs; len(kvs) > 0 {
		return meta.Registration(kvs[0].Lease), nil
	}
	return 0, nil
}

// Register writes a broker's record and its live record. A broker that was draining keeps
// draining. was is the broker's record as the caller last saw it.
//
// Register returns ErrConflict if the id is already live, or if the data folder that etcd has for
// the id is neither b's nor was's. It also fails if this release does not support the cluster's
// feature level.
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
			conditions(Unchanged(c.keys.liveBroker(id), 0), Unchanged(c.keys.broker(id), knownRevision), Unchanged(c.keys.cluster(), clusterRevision)),
			Put(c.keys.broker(id), b), c.putLiveOp(id, live))
		if !errors.Is(err, ErrConflict) {
			return revision, err
		}
	}
}

// UpdateLive rewrites a broker's live record, under the same registration.
func (c *Client) UpdateLive(ctx context.Context, id int, live meta.Live) (revision int64, err error) {
	held := clientv3.Compare(clientv3.LeaseValue(c.keys.liveBroker(id)), "=", int64(live.Registration))
	return c.write(ctx, conditions(held), c.putLiveOp(id, live))
}

func (c *Client) putLiveOp(id int, live meta.Live) clientv3.Op {
	return Put(c.keys.liveBroker(id), live, clientv3.WithLease(clientv3.LeaseID(live.Registration)))
}

// CampaignForController makes the broker the controller, unless there is one.
func (c *Client) CampaignForController(ctx context.Context, id int, r meta.Registration) error {
	key := c.keys.controller()
	_, err := c.write(ctx, conditions(Unchanged(key, 0)), Put(key, meta.Controller{Broker: id}, clientv3.WithLease(clientv3.LeaseID(r))))
	return err
}

// ResignAsController ends a controller's term.
func (c *Client) ResignAsController(ctx context.Context, term int64) error {
	_, err := c.write(ctx, conditions(c.controllerTermIs(term)), clientv3.OpDelete(c.keys.controller()))
	return err
}

func (c *Client) controllerTermIs(term int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.CreateRevision(c.keys.controller()), "=", term)
}

// UpdateBroker replaces a broker's record, or returns ErrConflict if the record's revision is no
// longer b.Revision.
func (c *Client) UpdateBroker(ctx context.Context, id int, b meta.Broker) (revision int64, err error) {
	return c.write(ctx, conditions(Unchanged(c.keys.broker(id), b.Revision)), Put(c.keys.broker(id), b))
}

// ForgetBroker removes a broker's record. It returns ErrConflict if the broker is live, or if the
// record's revision is no longer b.Revision.
func (c *Client) ForgetBroker(ctx context.Context, id int, b meta.Broker) (revision int64, err error) {
	key := c.keys.broker(id)
	return c.write(ctx, conditions(Unchanged(key, b.Revision), Unchanged(c.keys.liveBroker(id), 0)), clientv3.OpDelete(key))
}
