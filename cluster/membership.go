package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"

	"github.com/millrace-mq/millrace/cluster/internal/clusterkey"
	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/membership"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/store"
)

// MembershipConfig makes a broker share its embedded etcd with other brokers.
type MembershipConfig struct {
	// Listen is the host and port of the cluster port, which carries etcd's traffic. If it names no single
	// host, other brokers use that of Config.Advertise. Port 0 keeps the data folder's last port if it is
	// free, and otherwise picks one. If Listen is empty, the embedded etcd serves only this broker.
	Listen string
	// Key is the secret that all of the cluster's brokers share. See NewKey.
	Key string
	// Join lists URLs of the cluster's brokers, and may include this one. It is needed only until the
	// data folder belongs to the cluster.
	Join []string
	// OnQuorum, if set, is called during Start once etcd has a quorum. Serve its handler at JoinPath from
	// then on: a restore makes Start wait for other brokers, which may have to ask this one in order to join.
	OnQuorum func(join http.Handler)
}

// JoinPath is the path at which a broker tells others its cluster port.
const JoinPath = membership.AddressPath

func (c MembershipConfig) enabled() bool { return c.Listen != "" }

// NewKey returns a random value for MembershipConfig.Key.
func NewKey() string { return clusterkey.New() }

// ErrHasCluster is InitDataFolder's error for a folder that holds a cluster or belongs to one.
var ErrHasCluster = errors.New("it already belongs to a cluster, so it needs no init")

// InitDataFolder makes a new data folder the first of a new cluster. Under MembershipConfig.Listen, any
// other new folder waits to join a cluster.
func InitDataFolder(ctx context.Context, dataDir string) error {
	return withDataFolder(dataDir, func(dir *store.Dir) error {
		etcdDir := etcdFolder(dataDir)
		if dir.Identity().ClusterID != "" || embedded.HasMember(etcdDir) || membership.Belongs(etcdDir) {
			return fmt.Errorf("the data folder %q: %w", dataDir, ErrHasCluster)
		}
		if err := dir.RaiseFormat(); err != nil {
			return err
		}
		return embedded.Found(ctx, etcdDir, slog.New(slog.DiscardHandler))
	})
}

func etcdFolder(dataDir string) string { return filepath.Join(dataDir, "etcd") }

// openClusterPort waits until the shared etcd has a quorum, and points the client's options at it.
func (b *Broker) openClusterPort(ctx context.Context, options *metastore.Options) (err error) {
	c := b.config
	// An older release would run this folder's member as an etcd of its own.
	if err := b.dir.RaiseFormat(); err != nil {
		return err
	}
	b.node, err = membership.Open(ctx, membership.Config{
		Broker: c.ID, Dir: etcdFolder(c.DataDir), Advertise: c.Advertise, JoinTLS: c.PeerTLS, Logger: c.Logger,
		Listen: c.Membership.Listen, Key: c.Membership.Key, Join: c.Membership.Join,
		QuotaBytes: c.Etcd.QuotaBytes, Cluster: func() string { return b.dir.Identity().ClusterID },
	})
	if err != nil {
		return err
	}
	b.onClose(b.node.Close)
	if c.Membership.OnQuorum != nil {
		c.Membership.OnQuorum(http.HandlerFunc(b.node.ServeAddress))
	}
	b.config.ListenAddresses = append([]string{b.node.Address()}, c.ListenAddresses...)
	options.Endpoints, options.Dial, options.Shortcut = b.node.Endpoints(), b.node.Dial, b.node.InterceptTransactions
	return nil
}

// wireMembership adds the answer for brokers that want to join to the peer handler, and returns the
// loop that manages etcd's members.
func (b *Broker) wireMembership() func(context.Context) {
	peers := b.peerHandler
	b.peerHandler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == membership.AddressPath {
			b.node.ServeAddress(w, r)
		} else {
			peers.ServeHTTP(w, r)
		}
	})
	return func(ctx context.Context) { b.node.Lead(ctx, b.cache) }
}

// memberOffer returns the etcd member that the broker's registration names, if any.
func (b *Broker) memberOffer() meta.MemberOffer {
	if b.node == nil {
		return meta.MemberOffer{}
	}
	return b.node.Offer()
}

// metadataRole returns a broker's part in the embedded etcd.
func (b *Broker) metadataRole(broker int) meta.MetadataRole {
	switch {
	case b.node != nil:
		return b.node.Role(broker)
	case !b.config.Etcd.external() && broker == b.config.ID:
		return meta.RoleVoter
	}
	return meta.RoleNone
}

// stopServingIfEtcdIsReplaced returns when ctx ends, or when a recovery or an import has replaced the
// shared etcd. Records that the broker took from then on would be lost when it joins the new etcd.
func (b *Broker) stopServingIfEtcdIsReplaced(ctx context.Context) {
	if b.node.AwaitReplacement(ctx) {
		b.client.MarkReplaced()
	}
}

// etcdStats describes the broker's etcd member, if it runs one.
func (b *Broker) etcdStats() (_ embedded.Stats, running bool) {
	if b.ownEtcd != nil {
		return b.ownEtcd.server.Stats(), true
	}
	if b.node != nil {
		if member := b.node.Member(); member != nil {
			return member.Stats(), true
		}
	}
	return embedded.Stats{}, false
}
