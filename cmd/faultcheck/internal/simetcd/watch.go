package simetcd

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// watchStream is one client's stream, which carries any number of watches.
type watchStream struct {
	watches []watch
	nextID  int64
	// queue holds the replies that have not been sent, and queued wakes their sender.
	queue  []queuedReply
	queued chan struct{}
}

type watch struct {
	id            int64
	keys          keyRange
	startRevision int64
	wantsPrevious bool
}

type queuedReply struct {
	reply *pb.WatchResponse
	dueAt time.Time
}

type watchService struct {
	pb.UnimplementedWatchServer
	*Server
}

func (s watchService) Watch(stream pb.Watch_WatchServer) error {
	w := &watchStream{queued: make(chan struct{}, 1)}
	s.mu.Lock()
	s.streams = append(s.streams, w)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.streams = slices.DeleteFunc(s.streams, func(other *watchStream) bool { return other == w })
	}()
	return s.serveStream(stream.Context(),
		func() error { return s.receiveRequests(w, stream) },
		func() error { return s.sendReplies(w, stream) })
}

func (s *Server) receiveRequests(w *watchStream, stream pb.Watch_WatchServer) error {
	for {
		request, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF):
			// The client has no more requests, but its watches go on.
			<-stream.Context().Done()
			return nil
		case err != nil:
			return err
		case request.GetCreateRequest() != nil:
			if err := s.createWatch(w, request.GetCreateRequest()); err != nil {
				return err
			}
		case request.GetCancelRequest() != nil:
			s.cancelWatch(w, request.GetCancelRequest().WatchId)
		default:
			return errUnimplemented("requests for a watch's progress")
		}
	}
}

func (s *Server) sendReplies(w *watchStream, stream pb.Watch_WatchServer) error {
	ctx := stream.Context()
	for {
		select {
		case <-w.queued:
		case <-ctx.Done():
			return ctx.Err()
		}
		s.mu.Lock()
		queue := w.queue
		w.queue = nil
		s.mu.Unlock()
		for _, q := range queue {
			if delay := time.Until(q.dueAt); delay > 0 && !sleep(ctx, delay) {
				return ctx.Err()
			}
			if err := stream.Send(q.reply); err != nil {
				return err
			}
		}
	}
}

func (s *Server) createWatch(w *watchStream, r *pb.WatchCreateRequest) error {
	if r.ProgressNotify || r.Fragment || len(r.Filters) > 0 || r.WatchId != 0 {
		return errUnimplemented("watches with progress notices, fragments, filters or a chosen id")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	keys := rangeOf(r)
	switch {
	case r.StartRevision < 0:
		s.enqueue(w, &pb.WatchResponse{WatchId: -1, Created: true, Canceled: true, CancelReason: rpctypes.ErrCompacted.Error()})
		return nil
	case !keys.contains(keys.first):
		s.enqueue(w, &pb.WatchResponse{WatchId: -1, Created: true, Canceled: true, CancelReason: "mvcc: watcher range is empty"})
		return nil
	}
	created := watch{id: w.nextID, keys: keys, startRevision: cmp.Or(r.StartRevision, s.store.revision+1), wantsPrevious: r.PrevKv}
	w.nextID++
	s.enqueue(w, &pb.WatchResponse{WatchId: created.id, Created: true})
	if created.startRevision < s.store.compacted {
		s.enqueue(w, &pb.WatchResponse{WatchId: created.id, Canceled: true, CompactRevision: s.store.compacted})
		return nil
	}
	w.watches = append(w.watches, created)
	s.notify(w, created, s.store.history)
	return nil
}

func (s *Server) cancelWatch(w *watchStream, id int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(w.watches, func(open watch) bool { return open.id == id }); i >= 0 {
		w.watches = slices.Delete(w.watches, i, i+1)
		s.enqueue(w, &pb.WatchResponse{WatchId: id, Canceled: true})
	}
}

// publish passes the events of one revision to every watch.
func (s *Server) publish(events []*mvccpb.Event) {
	for _, w := range s.streams {
		for _, open := range w.watches {
			s.notify(w, open, events)
		}
	}
}

// notify queues the events that a watch wants, in one reply.
func (s *Server) notify(w *watchStream, to watch, events []*mvccpb.Event) {
	var wanted []*mvccpb.Event
	for _, e := range events {
		if e.Kv.ModRevision < to.startRevision || !to.keys.contains(string(e.Kv.Key)) {
			continue
		}
		if before := e.Kv.ModRevision - 1; to.wantsPrevious && e.Kv.Version != 1 && before >= s.store.compacted {
			e = &mvccpb.Event{Type: e.Type, Kv: e.Kv, PrevKv: s.store.valueAt(string(e.Kv.Key), before)}
		}
		wanted = append(wanted, e)
	}
	if len(wanted) > 0 {
		s.enqueue(w, &pb.WatchResponse{WatchId: to.id, Events: wanted})
	}
}

func (s *Server) enqueue(w *watchStream, reply *pb.WatchResponse) {
	reply.Header = s.store.header()
	dueAt := time.Now()
	if len(reply.Events) > 0 && len(s.faults.watchDelays) > 0 {
		dueAt = dueAt.Add(s.randomDuration(slices.Max(s.faults.watchDelays)))
	}
	w.queue = append(w.queue, queuedReply{reply, dueAt})
	select {
	case w.queued <- struct{}{}:
	default:
	}
}
