package metastore

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// stateWatch is a watch on the keys under state/ that ends when its connection breaks.
//
// It uses etcd's gRPC API directly, because clientv3's Watch reconnects without telling its
// caller. After a restore, that watch would wait for a revision that etcd has not reached, and
// then deliver changes that do not belong to the view.
type stateWatch struct {
	stream etcdserverpb.Watch_WatchClient
	prefix string
	// openedAt is the revision of the etcd member when it created the watch.
	openedAt int64
}

// watchState waits until etcd is reachable, and opens a watch that lasts until ctx ends at most.
func (c *Client) watchState(ctx context.Context) (*stateWatch, error) {
	// Without WithRequireLeader, a watch on a member that is cut off from the others stays silent.
	stream, err := etcdserverpb.NewWatchClient(c.etcd.ActiveConnection()).Watch(clientv3.WithRequireLeader(ctx),
		grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return nil, err
	}
	w := &stateWatch{stream: stream, prefix: c.keys.statePrefix()}
	create := &etcdserverpb.WatchCreateRequest{Key: []byte(w.prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(w.prefix))}
	err = stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: create}})
	if err != nil {
		return nil, fmt.Errorf("opening a watch: %w", err)
	}
	created, err := w.receive()
	if err != nil {
		return nil, err
	}
	w.openedAt = created.Header.Revision
	return w, nil
}

func (w *stateWatch) receive() (*etcdserverpb.WatchResponse, error) {
	reply, err := w.stream.Recv()
	switch {
	case err != nil:
		return nil, err
	case reply.CompactRevision != 0:
		return nil, fmt.Errorf("the watch fell behind etcd's compaction at revision %d", reply.CompactRevision)
	case reply.Canceled:
		return nil, fmt.Errorf("etcd cancelled the watch: %s", reply.CancelReason)
	}
	return reply, nil
}

// next waits for changes that view does not have yet, and returns a new view that has them.
func (w *stateWatch) next(view *meta.View) (*meta.View, error) {
	var events []*mvccpb.Event
	for len(events) == 0 {
		reply, err := w.receive()
		if err != nil {
			return nil, err
		}
		events = slices.DeleteFunc(reply.Events, func(e *mvccpb.Event) bool { return e.Kv.ModRevision <= view.Revision })
	}
	editor := meta.Edit(view)
	for _, event := range events {
		kv := toEtcdValue(event.Kv)
		if event.Type == clientv3.EventTypeDelete {
			kv = nil
		}
		if err := editor.Apply(strings.TrimPrefix(string(event.Kv.Key), w.prefix), kv); err != nil {
			return nil, err
		}
	}
	return editor.Finish(events[len(events)-1].Kv.ModRevision), nil
}
