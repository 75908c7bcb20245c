package metastore

import (
	"context"
	"errors"
	"io"
	"math"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// ErrExpired means that an etcd lease has expired or was revoked.
var ErrExpired = errors.New("the lease has expired")

// GrantLease is GrantLeaseWithTTL for callers that time nothing by the lease's length.
func (c *Client) GrantLease(ctx context.Context, ttl time.Duration) (meta.Registration, error) {
	lease, _, err := c.GrantLeaseWithTTL(ctx, ttl)
	return lease, err
}

// GrantLeaseWithTTL creates an etcd lease, and returns the length that etcd gave it. That may be
// longer than ttl, because etcd counts in whole seconds and grants at least one and a half of its
// election timeouts.
func (c *Client) GrantLeaseWithTTL(ctx context.Context, ttl time.Duration) (_ meta.Registration, granted time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := etcdserverpb.NewLeaseClient(c.etcd).LeaseGrant(ctx, &etcdserverpb.LeaseGrantRequest{TTL: int64(math.Ceil(ttl.Seconds()))})
	if err != nil {
		return 0, 0, errEtcdUnavailable(err)
	}
	return meta.Registration(reply.ID), time.Duration(reply.TTL) * time.Second, nil
}

// GrantedTTL returns the full length of an etcd lease, or 0 if the lease has ended.
func (c *Client) GrantedTTL(ctx context.Context, r meta.Registration) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := etcdserverpb.NewLeaseClient(c.etcd).LeaseTimeToLive(ctx, &etcdserverpb.LeaseTimeToLiveRequest{ID: int64(r)})
	if err != nil {
		return 0, errEtcdUnavailable(err)
	}
	return time.Duration(reply.GrantedTTL) * time.Second, nil
}

// RenewLease extends an etcd lease by its full TTL, or returns ErrExpired.
func (c *Client) RenewLease(ctx context.Context, lease meta.Registration) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var reply *etcdserverpb.LeaseKeepAliveResponse
	err := c.etcd.call(ctx, slowCall, func(ctx context.Context, r *route) (mayRepeat bool, err error) {
		stream, err := etcdserverpb.NewLeaseClient(r.conn()).LeaseKeepAlive(ctx)
		if err != nil {
			return true, err
		}
		// After io.EOF, Recv returns the reason why the stream has ended.
		if err := stream.Send(&etcdserverpb.LeaseKeepAliveRequest{ID: int64(lease)}); err != nil && !errors.Is(err, io.EOF) {
			return true, err
		}
		reply, err = stream.Recv()
		return true, err
	})
	if err != nil {
		return errEtcdUnavailable(err)
	}
	if c.etcd.term.Store(reply.Header.GetRaftTerm()); reply.TTL <= 0 {
		return ErrExpired
	}
	return nil
}

// RevokeLease ends an etcd lease, which deletes the keys that are attached to it. It returns nil if
// the lease has already ended.
func (c *Client) RevokeLease(ctx context.Context, r meta.Registration) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := etcdserverpb.NewLeaseClient(c.etcd).LeaseRevoke(ctx, &etcdserverpb.LeaseRevokeRequest{ID: int64(r)})
	if err != nil && !isAny(err, rpctypes.ErrLeaseNotFound) {
		return errEtcdUnavailable(err)
	}
	return nil
}
