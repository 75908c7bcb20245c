package embedded

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/etcdserver"
)

const (
	// turnPath is the path at which a member tells the others whether it wants to defragment.
	turnPath = "/millrace/v1/defragmentation"
	// turnTimeout limits the question to each member.
	turnTimeout = time.Second
)

// defragTurn lets one member defragment at a time. A member first raises its own flag and then asks
// for all the others', so of two members that try at once, at least one sees the other and gives up.
// A lock in etcd would not do, because etcd takes no writes when a defragmentation is most needed.
type defragTurn struct {
	// others returns the URLs of the other members, which are called with tls.
	others func() []string
	tls    transport.TLSInfo
	wanted atomic.Bool
}

func newDefragTurn(server *etcdserver.EtcdServer) *defragTurn {
	return &defragTurn{tls: server.Cfg.PeerTLSInfo, others: func() (urls []string) {
		for _, m := range server.Cluster().Members() {
			if m.ID != server.MemberID() {
				urls = append(urls, m.PeerURLs[0])
			}
		}
		return urls
	}}
}

// take reports whether this member may defragment, in which case it must call release afterwards. A
// member that does not answer is waited for, unless the need is urgent.
func (t *defragTurn) take(ctx context.Context, urgent bool) bool {
	t.wanted.Store(true)
	for _, url := range t.others() {
		if status := t.ask(ctx, url); status == http.StatusConflict || status != http.StatusNoContent && !urgent {
			t.release()
			return false
		}
	}
	return true
}

func (t *defragTurn) release() { t.wanted.Store(false) }

// ask returns the status of the member's answer, or 0 if there is none.
func (t *defragTurn) ask(ctx context.Context, peerURL string) (status int) {
	ctx, cancel := context.WithTimeout(ctx, turnTimeout)
	defer cancel()
	caller, err := transport.NewTransport(t.tls, turnTimeout)
	if err != nil {
		return 0
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, peerURL+turnPath, nil)
	if err != nil {
		return 0
	}
	request.Close = true
	response, err := caller.RoundTrip(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close() //nolint:errcheck // The body is empty.
	return response.StatusCode
}

// answerBefore returns a handler that answers other members' questions, and passes all else to next.
func (t *defragTurn) answerBefore(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != turnPath:
			next.ServeHTTP(w, r)
		case t.wanted.Load():
			w.WriteHeader(http.StatusConflict)
		default:
			w.WriteHeader(http.StatusNoContent)
		}
	})
}
