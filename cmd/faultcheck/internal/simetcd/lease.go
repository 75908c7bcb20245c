package simetcd

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

type lease struct {
	ttlSeconds int64
	expiresAt  time.Time
	timer      *time.Timer
}

func (l *lease) renew() {
	ttl := time.Duration(l.ttlSeconds) * time.Second
	l.expiresAt = time.Now().Add(ttl)
	l.timer.Reset(ttl)
}

// expire runs when a lease's timer fires. The lease may have been renewed or revoked since then.
func (s *Server) expire(id int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.leases[id]; l != nil && s.faults.quorumLosses == 0 && !time.Now().Before(l.expiresAt) {
		s.revoke(id)
	}
}

// revoke ends a lease and deletes its keys in one revision.
func (s *Server) revoke(id int64) {
	s.leases[id].timer.Stop()
	delete(s.leases, id)
	for _, kv := range s.store.attachedTo(id) {
		s.store.delete(kv)
	}
	s.publish(s.store.commit())
}

func (s *store) attachedTo(leaseID int64) []*mvccpb.KeyValue {
	return slices.DeleteFunc(s.read(allKeys, s.revision), func(kv *mvccpb.KeyValue) bool { return kv.Lease != leaseID })
}

type leaseService struct {
	pb.UnimplementedLeaseServer
	*Server
}

func (s leaseService) LeaseGrant(ctx context.Context, r *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return write(ctx, s.Server, r, func() (*pb.LeaseGrantResponse, error) {
		id := r.ID
		if id == 0 {
			id = 1 + s.random.Int64N(math.MaxInt64)
		}
		switch {
		case r.TTL > maxLeaseSeconds:
			return nil, rpctypes.ErrGRPCLeaseTTLTooLarge
		case s.leases[id] != nil:
			return nil, rpctypes.ErrGRPCLeaseExist
		}
		l := &lease{ttlSeconds: max(r.TTL, minLeaseSeconds), timer: time.AfterFunc(time.Hour, func() { s.expire(id) })}
		l.renew()
		s.leases[id] = l
		return &pb.LeaseGrantResponse{Header: s.store.header(), ID: id, TTL: l.ttlSeconds}, nil
	})
}

func (s leaseService) LeaseRevoke(ctx context.Context, r *pb.LeaseRevokeRequest) (*pb.LeaseRevokeResponse, error) {
	return write(ctx, s.Server, r, func() (*pb.LeaseRevokeResponse, error) {
		if s.leases[r.ID] == nil {
			return nil, rpctypes.ErrGRPCLeaseNotFound
		}
		s.revoke(r.ID)
		return &pb.LeaseRevokeResponse{Header: s.store.header()}, nil
	})
}

// LeaseTimeToLive answers with a TTL of -1 for a lease that does not exist.
func (s leaseService) LeaseTimeToLive(ctx context.Context, r *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	return read(ctx, s.Server, false, func() (*pb.LeaseTimeToLiveResponse, error) {
		reply := &pb.LeaseTimeToLiveResponse{Header: s.store.header(), ID: r.ID, TTL: -1}
		l := s.leases[r.ID]
		if l == nil {
			return reply, nil
		}
		reply.TTL, reply.GrantedTTL = int64(time.Until(l.expiresAt).Seconds()), l.ttlSeconds
		if r.Keys {
			for _, kv := range s.store.attachedTo(r.ID) {
				reply.Keys = append(reply.Keys, kv.Key)
			}
		}
		return reply, nil
	})
}

func (s leaseService) LeaseKeepAlive(stream pb.Lease_LeaseKeepAliveServer) error {
	return s.serveStream(stream.Context(), func() error {
		for {
			if err := s.answerKeepAlive(stream); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
		}
	})
}

// answerKeepAlive answers with a TTL of 0 for a lease that does not exist.
func (s leaseService) answerKeepAlive(stream pb.Lease_LeaseKeepAliveServer) error {
	r, err := stream.Recv()
	if err != nil {
		return err
	}
	reply, err := read(stream.Context(), s.Server, false, func() (*pb.LeaseKeepAliveResponse, error) {
		reply := &pb.LeaseKeepAliveResponse{Header: s.store.header(), ID: r.ID}
		if l := s.leases[r.ID]; l != nil {
			l.renew()
			reply.TTL = l.ttlSeconds
		}
		return reply, nil
	})
	if err != nil {
		return err
	}
	return stream.Send(reply)
}
