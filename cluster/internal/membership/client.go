package membership

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"

	"github.com/millrace-mq/millrace/cluster/internal/embedded"
)

// tunnelOpened is the whole reply after which a connection carries etcd's client protocol.
const tunnelOpened = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: etcd\r\n\r\n"

// ownVoter returns the broker's member if it is a running voter, and nil otherwise. Only a voter
// serves clients, because a learner refuses their calls.
func (n *Node) ownVoter() *embedded.Member {
	member := n.member.Load()
	if member == nil || member.Stopped() {
		return nil
	}
	if listed, ok := n.members.Load().Find(member.ID()); !ok || listed.Learner {
		return nil
	}
	return member
}

// Endpoints returns the endpoints for the broker's etcd client, which must connect with Dial. A voter
// uses only its own member, so another broker's failure breaks none of its calls. Other brokers use
// every voter, and so does a voter whose member is defragmenting or has lost the leader.
func (n *Node) Endpoints() (endpoints []string) {
	addresses := n.members.Load().Voters().Addresses()
	if voter := n.ownVoter(); voter != nil && (voter.Leader() != 0 && !voter.Defragmenting() || len(addresses) == 1) {
		addresses = []string{n.address}
	} else if len(addresses) > 1 {
		addresses = slices.DeleteFunc(addresses, func(address string) bool { return address == n.address })
	}
	for _, address := range addresses {
		endpoints = append(endpoints, "http://"+address) // Dial does the encrypting.
	}
	return endpoints
}

// OnEndpoints has set called with the result of Endpoints, whenever that may have changed.
func (n *Node) OnEndpoints(set func([]string)) { n.onEndpoints.Store(&set) }

func (n *Node) publishEndpoints() {
	if set := n.onEndpoints.Load(); set != nil {
		(*set)(n.Endpoints())
	}
}

// InterceptTransactions is a gRPC interceptor that passes transactions directly to the broker's own
// member while that is a voter with a leader.
func (n *Node) InterceptTransactions(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if voter := n.ownVoter(); voter != nil && voter.Leader() != 0 && !voter.Defragmenting() {
		return voter.InterceptTransactions(ctx, method, request, reply, conn, invoke, options...)
	}
	return invoke(ctx, method, request, reply, conn, options...)
}

// Dial connects the broker's etcd client to the voter at one of the Endpoints.
func (n *Node) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if voter := n.ownVoter(); voter != nil && address == n.address {
		return voter.Dial(ctx)
	}
	conn, err := (&tls.Dialer{Config: n.tls}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if err := n.openTunnel(conn, address); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", address, err), conn.Close())
	}
	return conn, nil
}

func (n *Node) openTunnel(conn net.Conn, address string) error {
	if err := conn.SetDeadline(time.Now().Add(askTimeout)); err != nil {
		return err
	}
	const request = "GET %s?cluster=%d HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: etcd\r\n\r\n"
	if _, err := fmt.Fprintf(conn, request, tunnelPath, n.clusterID.Load(), address); err != nil {
		return err
	}
	// Reading no more than the expected reply leaves etcd's first bytes to the client.
	reply := make([]byte, len(tunnelOpened))
	if _, err := io.ReadFull(conn, reply); err != nil {
		return err
	}
	if string(reply) != tunnelOpened {
		return errors.New("the broker is not a voter of this cluster")
	}
	return conn.SetDeadline(time.Time{})
}

// serveTunnel connects another broker's etcd client to this broker's member, until either side closes.
// It checks etcd's cluster id, in case a new cluster has been founded at an old voter's address.
func (n *Node) serveTunnel(w http.ResponseWriter, r *http.Request) {
	voter := n.ownVoter()
	if voter == nil || r.FormValue("cluster") != strconv.FormatUint(voter.ClusterID(), 10) {
		http.Error(w, "this broker is not a voter of that cluster", http.StatusConflict)
		return
	}
	etcd, err := voter.Dial(r.Context())
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	defer etcd.Close() //nolint:errcheck // Nothing is buffered.
	if client, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
		relay(client, buffered.Reader, etcd)
	}
}

// relay copies in both directions until one of them ends, and closes both connections. Errors are
// ignored, because the client sees them as a closed connection and reconnects.
func relay(client net.Conn, fromClient *bufio.Reader, etcd net.Conn) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = io.Copy(etcd, fromClient)
		_ = etcd.Close()
	}()
	if _, err := io.WriteString(client, tunnelOpened); err == nil {
		_, _ = io.Copy(client, etcd)
	}
	_ = client.Close()
	<-done
}
