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
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/openapi/apierr"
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
	// Shortcut, if set, is the last interceptor of each call. It may answer the call itself
	// instead of sending it, as the embedded etcd does.
	Shortcut grpc.UnaryClientInterceptor
	// Dial, if set, opens the TCP connections to the endpoints.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Client reads and writes one cluster's keys.
type Client struct {
	etcd    *clientv3.Client
	keys    etcdKeys
	counter lostWriteCounter

	queuesMu sync.Mutex
	queues   map[meta.GroupKey]*batchQueue
}

// Connect returns a client that reconnects automatically.
func Connect(o Options) (*Client, error) {
	reconnect := backoff.DefaultConfig // The default delay grows to two minutes, which is too long.
	reconnect.BaseDelay, reconnect.MaxDelay = 50*time.Millisecond, 500*time.Millisecond
	interceptors := []grpc.UnaryClientInterceptor{saveGRPCError}
	if o.Shortcut != nil {
		interceptors = append(interceptors, o.Shortcut)
	}
	dialOptions := []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: callTimeout}),
		grpc.WithChainUnaryInterceptor(interceptors...),
	}
	if o.Dial != nil {
		dial := func(ctx context.Context, address string) (net.Conn, error) { return o.Dial(ctx, "tcp", address) }
		dialOptions = append(dialOptions, grpc.WithContextDialer(dial))
	}
	etcd, err := clientv3.New(clientv3.Config{
		Endpoints:            o.Endpoints,
		TLS:                  o.TLS,
		Username:             o.User,
		Password:             o.Password,
		DialTimeout:          callTimeout,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: callTimeout,
		DialOptions:          dialOptions,
		Logger:               zap.NewNop(),
	})
	if errors.Is(err, rpctypes.ErrAuthFailed) {
		return nil, fmt.Errorf("etcd refuses the user %q: %w", o.User, err)
	} else if err != nil {
		return nil, errEtcdUnavailable(err)
	}
	return &Client{
		etcd: etcd, keys: etcdKeys(strings.TrimRight(o.Prefix, "/")),
		counter: lostWriteCounter{detected: make(chan struct{})}, queues: map[meta.GroupKey]*batchQueue{},
	}, nil
}

// SetEndpoints replaces the endpoints, if they differ. Calls that are under way finish where they are.
func (c *Client) SetEndpoints(endpoints []string) {
	if !slices.Equal(endpoints, c.etcd.Endpoints()) {
		c.etcd.SetEndpoints(endpoints...)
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

type grpcErrorContextKey struct{}

// saveGRPCError saves gRPC's error, which names the cause, such as a refused connection or a bad
// certificate. etcd's client would report only that the deadline has passed.
func saveGRPCError(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	if cause, ok := ctx.Value(grpcErrorContextKey{}).(*error); ok {
		*cause = err
	}
	return err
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
	return clientv3.Compare(clientv3.ModRevision(key), "=", revision)
}

func conditions(compare ...clientv3.Cmp) []clientv3.Cmp { return compare }

func errEtcdUnavailable(cause error) error {
	if errors.Is(rpctypes.Error(cause), rpctypes.ErrNoSpace) {
		return apierr.New(apierr.MetadataUnavailable, "etcd has reached its space quota and takes no writes; "+
			"an embedded etcd frees space by itself, and an external one must be compacted, defragmented and have its alarm cleared")
	}
	return apierr.New(apierr.MetadataUnavailable, "etcd is not answering: %v", cause)
}

func toEtcdValue(kv *mvccpb.KeyValue) *meta.EtcdValue {
	return &meta.EtcdValue{Value: kv.Value, Lease: kv.Lease, CreateRevision: kv.CreateRevision, ModRevision: kv.ModRevision}
}
