// Package metastore keeps the cluster's metadata in etcd. It has the keys, the
// transactions that change them, and a Cache that follows them with a watch.
//
// Every write is a compare-and-swap. Leases only trigger failover; safety never
// depends on them. A write that returns an error may still commit, for as long
// as the revisions that it compares have not changed.
package metastore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const (
	// callTimeout is the deadline of every call to etcd.
	callTimeout = 3 * time.Second
	// chunkOps is the most operations that are put in one transaction. It leaves room for nested
	// transactions within etcd's default limit of 128 operations.
	chunkOps = 64
)

// ErrConflict means that a write's comparison failed, so nothing was written.
var ErrConflict = errors.New("the metadata changed meanwhile")

// Options say how to reach etcd.
type Options struct {
	Endpoints      []string
	Prefix         string
	TLS            *tls.Config
	User, Password string
	// Shortcut, if set, intercepts each call that is not a stream. It may answer the call itself
	// instead of sending it, as the embedded etcd does.
	Shortcut grpc.UnaryClientInterceptor
	// Dial, if set, opens the TCP connections to the endpoints.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Logger may be nil.
	Logger *slog.Logger
}

func (o Options) keys() etcdKeys { return etcdKeys(strings.TrimRight(o.Prefix, "/")) }

// Client reads and writes one cluster's keys.
type Client struct {
	etcd    *connection
	keys    etcdKeys
	counter lostWriteCounter

	queuesMu sync.Mutex
	queues   map[meta.GroupKey]*batchQueue
}

// Connect returns a client that reconnects automatically. With a user, it logs in, and its error
// is MetadataUnavailable only if trying again may help.
func Connect(o Options) (*Client, error) {
	etcd, err := newConnection(o)
	if err != nil {
		return nil, errEtcdUnavailable(err)
	}
	if o.User != "" {
		if err := checkUser(etcd); err != nil {
			return nil, errors.Join(err, etcd.Close())
		}
	}
	return &Client{
		etcd: etcd, keys: o.keys(),
		counter: lostWriteCounter{detected: make(chan struct{})}, queues: map[meta.GroupKey]*batchQueue{},
	}, nil
}

// checkUser logs in, and checks that the user may read the cluster's record.
func checkUser(c *connection) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	err := c.authenticate()
	if err == nil {
		_, err = etcdserverpb.NewKVClient(c).Range(ctx, c.probeRequest())
	}
	switch {
	case isAny(err, rpctypes.ErrAuthFailed):
		return fmt.Errorf("etcd refuses the user %q: %w", c.options.User, rpctypes.Error(err))
	case isAny(err, rpctypes.ErrPermissionDenied):
		return fmt.Errorf("etcd does not let the user %q read below %q; %s", c.options.User, c.options.keys()+"/", permissionHint)
	case err != nil:
		return errEtcdUnavailable(err)
	}
	return nil
}

// SetEndpoints replaces the endpoints. Calls that are under way finish where they are, and a watch
// on a member that is no longer listed ends. The endpoints stay as they are if the list is empty.
func (c *Client) SetEndpoints(endpoints []string) {
	if err := c.etcd.setEndpoints(endpoints); err != nil && len(endpoints) > 0 {
		c.etcd.logger.Warn("cannot use an etcd member", "endpoints", endpoints, "error", err)
	}
}

// Close ends the connection.
func (c *Client) Close() error { return c.etcd.Close() }

// Txn runs ops if every comparison holds, and returns ErrConflict otherwise.
func (c *Client) Txn(ctx context.Context, compare []clientv3.Cmp, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	if err := c.Outdated(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var cause error
	reply, err := c.etcd.Txn(context.WithValue(ctx, grpcErrorContextKey{}, &cause)).If(compare...).Then(ops...).Commit()
	if err != nil {
		return nil, errEtcdUnavailable(cmp.Or(cause, err))
	}
	if !reply.Succeeded {
		return nil, ErrConflict
	}
	return reply, nil
}

// write is Txn for callers that need only the revision of their write.
func (c *Client) write(ctx context.Context, compare []clientv3.Cmp, ops ...clientv3.Op) (revision int64, err error) {
	reply, err := c.Txn(ctx, compare, ops...)
	if err != nil {
		return 0, err
	}
	return reply.Header.Revision, nil
}

// get decodes a key's current value and returns the key's revision, or 0 if the key is absent.
func (c *Client) get(ctx context.Context, key string, value any) (revision int64, err error) {
	reply, err := c.readWithCounterCheck(ctx, clientv3.OpGet(key))
	if err != nil {
		return 0, err
	}
	kvs := reply.Responses[0].GetResponseRange().Kvs
	if len(kvs) == 0 {
		return 0, nil
	}
	if err := json.Unmarshal(kvs[0].Value, value); err != nil {
		return 0, fmt.Errorf("etcd key %q: %w", key, err)
	}
	return kvs[0].ModRevision, nil
}

// Put returns the operation that stores a record as JSON.
func Put(key string, record any, options ...clientv3.OpOption) clientv3.Op {
	value, err := json.Marshal(record, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err) // Records are structs of strings and numbers, which always encode.
	}
	return clientv3.OpPut(key, string(value), options...)
}

// Unchanged returns a comparison that holds if the key was last modified at revision. With
// revision 0, it holds if the key is absent.
func Unchanged(key string, revision int64) clientv3.Cmp {
	// clientv3.Compare would make a deep copy by reflection, which shows in the profile of a group's commit.
	unchanged := clientv3.ModRevision(key)
	c := unchanged.GetCompare()
	c.Result, c.TargetUnion = etcdserverpb.Compare_EQUAL, &etcdserverpb.Compare_ModRevision{ModRevision: revision}
	return unchanged
}

func conditions(compare ...clientv3.Cmp) []clientv3.Cmp { return compare }

func toEtcdValue(kv *mvccpb.KeyValue) *meta.EtcdValue {
	return &meta.EtcdValue{Value: kv.Value, Lease: kv.Lease, CreateRevision: kv.CreateRevision, ModRevision: kv.ModRevision}
}
