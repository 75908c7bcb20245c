package metastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// prefixWatch is a watch on the keys under a prefix. It ends when its connection breaks, and when
// the client turns to another member.
//
// It uses etcd's gRPC API directly, because clientv3's Watch reconnects without telling its
// caller. After a restore, that watch would wait for a revision that etcd has not reached, and
// then deliver changes that do not belong to the view. It also shares one stream among all
// watches, and etcd checks each new watch against the token with which that stream was opened.
type prefixWatch struct {
	// ctx is the stream's context.
	ctx    context.Context
	stream etcdserverpb.Watch_WatchClient
	prefix string
	// openedAt is the revision of the etcd member when it created the watch.
	openedAt int64
}

// watchPrefix opens a watch that begins at a revision, or with the next change if from is 0. The
// caller must cancel ctx to release the watch.
func (c *Client) watchPrefix(ctx context.Context, prefix string, from int64) (*prefixWatch, error) {
	w := &prefixWatch{prefix: prefix}
	opening, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := c.etcd.call(opening, slowCall, func(attemptCtx context.Context, r *route) (mayRepeat bool, err error) {
		// The stream outlives the attempt, so it takes only the attempt's headers.
		headers, _ := metadata.FromOutgoingContext(attemptCtx)
		streamCtx, end := context.WithCancel(metadata.NewOutgoingContext(r.ctx, headers))
		detach := context.AfterFunc(attemptCtx, end)
		err = w.open(streamCtx, r.conn(), from)
		if !detach() || err != nil {
			end()
			return true, cmp.Or(err, status.FromContextError(attemptCtx.Err()).Err())
		}
		context.AfterFunc(ctx, end)
		return true, nil
	})
	if err != nil {
		return nil, errEtcdUnavailable(err)
	}
	return w, nil
}

func (w *prefixWatch) open(ctx context.Context, conn *grpc.ClientConn, from int64) (err error) {
	w.ctx = ctx
	if w.stream, err = etcdserverpb.NewWatchClient(conn).Watch(ctx, anyReplySize); err != nil {
		return err
	}
	create := &etcdserverpb.WatchCreateRequest{Key: []byte(w.prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(w.prefix)), StartRevision: from}
	err = w.stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: create}})
	if err != nil && !errors.Is(err, io.EOF) { // After io.EOF, Recv returns the reason why the stream has ended.
		return err
	}
	created, err := w.receive()
	w.openedAt = created.GetHeader().GetRevision()
	return err
}

// watchRefusals are the errors whose text etcd gives as its reason for refusing a watch.
var watchRefusals = []error{
	rpctypes.ErrGRPCInvalidAuthToken, rpctypes.ErrGRPCAuthOldRevision, rpctypes.ErrGRPCUserEmpty, rpctypes.ErrGRPCPermissionDenied,
}

func (w *prefixWatch) receive() (*etcdserverpb.WatchResponse, error) {
	reply, err := w.stream.Recv()
	switch {
	case err != nil && isMove(context.Cause(w.ctx)):
		return nil, context.Cause(w.ctx)
	case err != nil:
		return nil, err
	case reply.CompactRevision != 0:
		return nil, fmt.Errorf("the watch fell behind etcd's compaction at revision %d", reply.CompactRevision)
	case reply.Canceled:
		if i := slices.IndexFunc(watchRefusals, func(e error) bool { return e.Error() == reply.CancelReason }); i >= 0 {
			return nil, watchRefusals[i]
		}
		return nil, fmt.Errorf("etcd cancelled the watch: %s", reply.CancelReason)
	}
	return reply, nil
}

// isMove reports whether a watch has ended only because the client has turned to another member.
func isMove(err error) bool {
	return errors.Is(err, errMemberFailed) || errors.Is(err, errEndpointsChanged)
}

// next waits for changes that view does not have yet, and returns a new view that has them.
func (w *prefixWatch) next(view *meta.View) (*meta.View, error) {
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
