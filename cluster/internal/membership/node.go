// Package membership lets brokers share an etcd whose members they run themselves.
//
// A broker joins as a client: it finds a voter, and registers through it. Its registration offers a
// member. The broker that leads etcd compares the members with the registrations, and makes the
// changes that package voters decides. Each broker then starts or drops its own member to match the
// list. No step depends on a process remembering the one before, so any broker may stop at any time.
//
// Everything between the brokers goes through the cluster port, which admits only holders of the key.
package membership

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/millrace-mq/millrace/cluster/internal/clusterkey"
	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Config describes a broker's part in the shared etcd.
type Config struct {
	Broker int
	// Dir is etcd's folder.
	Dir string
	// Listen is the host and port of the cluster port. Port 0 means the port that Dir was last used
	// with if that is free, and otherwise any free port.
	Listen string
	// Advertise is the broker's URL. Its host is also the cluster port's, if Listen names no single host.
	Advertise string
	Key       string
	// Join lists URLs of brokers, which JoinTLS verifies. They are asked for their cluster ports.
	Join    []string
	JoinTLS *tls.Config
	// QuotaBytes is the space quota of the broker's member.
	QuotaBytes int64
	// Cluster returns the id of the data folder's cluster, or "" while it has none.
	Cluster func() string
	Logger  *slog.Logger
}

// Node is a broker's cluster port, and its etcd member while it has one. It is safe for concurrent use.
type Node struct {
	config  Config
	folder  folder
	tls     *tls.Config
	address string
	port    *port
	// peers calls other brokers' cluster ports, and brokers calls their URLs.
	peers, brokers *http.Client

	// member is the broker's own member, or nil.
	member atomic.Pointer[embedded.Member]
	// memberID is the id of that member, or the id that the broker offers while it has none.
	memberID atomic.Uint64
	// joining mirrors record.Joining.
	joining atomic.Bool
	// clusterID is etcd's id of its cluster, or 0 until the broker has a member or has found a voter.
	clusterID atomic.Uint64
	// members is the newest list that was seen.
	members atomic.Pointer[meta.EtcdMembers]
	// origin mirrors origin.json.
	origin atomic.Pointer[origin]
	// onEndpoints is told when the result of Endpoints changes.
	onEndpoints atomic.Pointer[func([]string)]

	// Only Open, and after it the follow loop, use these. record is what the folder holds, and
	// lastAnswered is the id of the other broker's member that last gave a current report.
	record       record
	lastAnswered uint64

	stopFollowing context.CancelFunc
	following     sync.WaitGroup
}

// Open opens the cluster port, starts the folder's member if it has one, and waits until etcd has a
// quorum, however long that takes. ctx limits only the wait. An empty folder never founds an etcd.
func Open(ctx context.Context, c Config) (*Node, error) {
	n := &Node{config: c, folder: folder(c.Dir), stopFollowing: func() {}}
	n.members.Store(new(meta.EtcdMembers))
	if err := n.open(ctx); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	ctx, n.stopFollowing = context.WithCancel(context.Background())
	n.following.Go(func() { n.follow(ctx) })
	n.following.Go(func() { n.warnOfOtherClusters(ctx) })
	return n, nil
}

func (n *Node) open(ctx context.Context) error {
	c := n.config
	credentials, err := clusterkey.Derive(c.Key)
	if err != nil {
		return err
	}
	n.tls = credentials.TLS
	n.peers, n.brokers = newHTTPClient(n.tls), newHTTPClient(c.JoinTLS)
	if n.record, err = n.folder.load(); err != nil {
		return err
	}
	stored, err := n.folder.loadOrigin()
	if err != nil {
		return err
	}
	n.origin.Store(&stored)
	if !embedded.HasMember(c.Dir) && len(n.record.Voters) == 0 && len(c.Join) == 0 {
		return errors.New("the data folder belongs to no cluster; give --join, or run \"millrace cluster init\" on the first broker of a new cluster")
	}
	if n.port, n.address, err = listen(c, n.record.Address); err != nil {
		return fmt.Errorf("--cluster-listen: %w", err)
	}
	if embedded.HasMember(c.Dir) && !Belongs(c.Dir) {
		if err := n.checkIsFirstCluster(ctx); err != nil {
			return err
		}
		if err := embedded.Found(ctx, c.Dir, c.Logger); err != nil {
			return err
		}
	}
	n.record.Address = n.address
	if err := errors.Join(n.folder.replace(certificatesName, credentials.CertificatesPEM), n.folder.replace(privateKeyName, credentials.PrivateKeyPEM)); err != nil {
		return err
	}
	if n.record.Joining || !embedded.HasMember(c.Dir) {
		err = n.dropMember()
	} else if err = n.folder.save(n.record); err == nil {
		err = n.startMember(nil)
	}
	if err != nil {
		return err
	}
	n.port.serve(n.tls, n.routes())
	return n.awaitQuorum(ctx)
}

// Address returns the host and port at which other brokers reach the cluster port.
func (n *Node) Address() string { return n.address }

// Offer returns the member that the broker's registration must name.
func (n *Node) Offer() meta.MemberOffer {
	return meta.MemberOffer{ID: n.memberID.Load(), Address: n.address}
}

// Member returns the broker's own member, or nil while it has none.
func (n *Node) Member() *embedded.Member { return n.member.Load() }

// Role returns a broker's role. It does no I/O, and may be a second behind.
func (n *Node) Role(broker int) meta.MetadataRole { return n.members.Load().RoleOf(broker) }

// Close stops the member and closes the cluster port.
func (n *Node) Close() (err error) {
	n.stopFollowing()
	n.following.Wait()
	if n.port == nil {
		return nil
	}
	if err := n.HandOver(context.Background()); err != nil {
		n.config.Logger.Debug("stopping without handing over etcd's leadership", "error", err)
	}
	err = n.stopMember()
	n.peers.CloseIdleConnections()
	n.brokers.CloseIdleConnections()
	return errors.Join(err, n.port.close())
}
