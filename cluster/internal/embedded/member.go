package embedded

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/millrace-mq/millrace/cluster/internal/clusterkey"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

const (
	// A follower campaigns after one to two election timeouts without a heartbeat. So a dead leader is
	// replaced within about a second, and a leader may stall for half a second without being replaced.
	heartbeatInterval = 50 * time.Millisecond
	electionTimeout   = 500 * time.Millisecond
	// maxLearners lets two learners catch up before either of them is promoted.
	maxLearners = 2
	// drainTimeout is how long a stopping member waits for its clients.
	drainTimeout = 200 * time.Millisecond
)

// MemberConfig describes one member of an etcd that several brokers share.
type MemberConfig struct {
	Dir    string
	Broker int
	// Address is the host and port at which the caller serves Member.PeerHandler over TLS.
	Address string
	// CertificatesFile and PrivateKeyFile hold the clusterkey.Credentials for calls to other members.
	CertificatesFile, PrivateKeyFile string
	// Join lists all members, this one included. It is used only if Dir has no member's files.
	Join meta.EtcdMembers
	// QuotaBytes is as for Start.
	QuotaBytes int64
	// OnDefragmenting, if set, is called when the result of Member.Defragmenting has changed.
	OnDefragmenting func()
	Logger          *slog.Logger
}

// Member is a running member of an etcd that several brokers share. It opens no TCP port: the
// caller passes other members' requests to PeerHandler, and connects clients with Dial.
type Member struct {
	*Server
	broker  int
	socket  string
	peers   http.Handler
	clients *grpc.Server
	calls   *callGuard

	closeOnce sync.Once
}

// HasMember reports whether dir holds the files of an etcd member.
func HasMember(dir string) bool { return wal.Exist(datadir.ToWALDir(dir)) }

// StartMember runs the member whose files are in c.Dir, or creates it if the other members have added
// it. It never founds an etcd, and it does not wait for a quorum.
func StartMember(c MemberConfig) (*Member, error) {
	s := &Server{socketLink: filepath.Join(c.Dir, "socket")}
	socket, err := s.makeSocketDir()
	if err != nil {
		return nil, fmt.Errorf("embedded etcd: %w", err)
	}
	listener, err := net.Listen("unix", socket.Path)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("embedded etcd: %w", err), s.removeSocketDir())
	}
	var zapLogger *zap.Logger
	zapLogger, s.muteLogs = newEtcdLogger(c.Logger)
	if s.etcd, err = embed.StartEtcd(c.etcdConfig(zapLogger)); err != nil {
		return nil, errors.Join(fmt.Errorf("embedded etcd: %w", err), listener.Close(), s.removeSocketDir())
	}
	s.kv, s.endpoints = v3rpc.NewQuotaKVServer(s.etcd.Server), []string{socket.String()}
	m := &Member{Server: s, broker: c.Broker, socket: socket.Path, peers: etcdhttp.NewPeerHandler(zapLogger, s.etcd.Server), calls: newCallGuard(s.etcd.Server)}
	s.upkeep = startUpkeep(s.etcd.Server, c.OnDefragmenting, c.Logger)
	m.peers = s.upkeep.turn.answerBefore(m.peers)
	// etcd's own listener would serve only once the member has seen its first proposal applied. A new
	// member often receives that entry inside a snapshot, and then waits six seconds to propose again.
	m.clients = v3rpc.Server(s.etcd.Server, nil, m.calls.intercept, grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: embed.DefaultGRPCKeepAliveMinTime}))
	go m.clients.Serve(listener) //nolint:errcheck // Serve returns when Close stops it.
	return m, nil
}

func (c MemberConfig) etcdConfig(logger *zap.Logger) *embed.Config {
	config := newEtcdConfig(c.Dir, nil, logger)
	config.Name, config.ClusterState, config.MaxLearners = memberName(c.Broker), embed.ClusterStateFlagExisting, maxLearners
	config.TickMs, config.ElectionMs = uint(heartbeatInterval.Milliseconds()), uint(electionTimeout.Milliseconds())
	config.QuotaBackendBytes = cmp.Or(c.QuotaBytes, DefaultQuotaBytes)
	config.AdvertisePeerUrls = []url.URL{{Scheme: "https", Host: c.Address}}
	config.AdvertiseClientUrls = config.AdvertisePeerUrls
	config.PeerTLSInfo = transport.TLSInfo{CertFile: c.CertificatesFile, KeyFile: c.PrivateKeyFile, TrustedCAFile: c.CertificatesFile, ServerName: clusterkey.ServerName}
	var members []string
	for _, m := range c.Join {
		members = append(members, memberName(m.Broker)+"=https://"+m.Address)
	}
	config.InitialCluster = strings.Join(members, ",")
	return config
}

// Found prepares the one-member etcd in dir for more members, and creates it if there is none.
//
// It makes etcd take a snapshot, so that new members receive a snapshot and not the log from its
// start. The log's first entry gives this member etcd's default address, which they would call.
func Found(ctx context.Context, dir string, logger *slog.Logger) error {
	zapLogger, muteLogs := newEtcdLogger(logger)
	config := newEtcdConfig(dir, nil, zapLogger)
	// etcd derives its cluster id from the token, and its members refuse those of other clusters.
	config.InitialClusterToken, config.SnapshotCount = rand.Text(), 1
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return fmt.Errorf("embedded etcd: %w", err)
	}
	defer etcd.Close()
	defer muteLogs()
	select {
	case <-etcd.Server.ReadyNotify():
		return nil
	case <-ctx.Done():
		return fmt.Errorf("embedded etcd: %w", context.Cause(ctx))
	}
}

// PeerHandler returns the handler for requests from other members.
func (m *Member) PeerHandler() http.Handler { return m.peers }

// Dial opens a connection for a client of etcd. A learner refuses almost every call on it.
func (m *Member) Dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", m.socket)
}

// InterceptTransactions is Server.InterceptTransactions for a member whose leader may change.
func (m *Member) InterceptTransactions(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if _, ok := request.(*etcdserverpb.TxnRequest); !ok {
		// The server guards each attempt at such a call. A guard here would end the client's retries too.
		return invoke(ctx, method, request, reply, conn, options...)
	}
	return m.calls.run(ctx, request, func(ctx context.Context) error {
		return m.Server.InterceptTransactions(ctx, method, request, reply, conn, invoke, options...)
	})
}

// Defragmenting reports whether the member is rewriting its database, during which calls on it wait.
func (m *Member) Defragmenting() bool { return m.upkeep.defragmenting.Load() }

// Stopped reports whether the member has stopped. It stops by itself when another member refuses its
// messages, which happens after it was removed, but also if it calls a member that has been replaced.
func (m *Member) Stopped() bool {
	select {
	case <-m.etcd.Server.StoppingNotify():
		return true
	default:
		return false
	}
}

// Close stops the member. Call MoveLeader first if it leads. Later calls do nothing.
func (m *Member) Close() (err error) {
	m.closeOnce.Do(func() { err = m.stop() })
	return err
}

func (m *Member) stop() error {
	m.muteLogs()
	// Other brokers' calls may finish. Their watches never do, and move to another voter.
	force := time.AfterFunc(drainTimeout, m.clients.Stop)
	m.clients.GracefulStop()
	force.Stop()
	m.calls.close()
	// Without this, etcd would wait six seconds for a voter to take over, even if all are stopping.
	m.etcd.Server.HardStop()
	return m.Server.Close()
}
