package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/member"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/monitor"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/replica"
	"github.com/millrace-mq/millrace/cluster/internal/restorecheck"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const (
	// etcdWait is how long a starting broker waits for etcd to answer, at each step.
	etcdWait = 30 * time.Second
	// leaveTimeout limits how long a stopping broker tries to remove its keys from etcd. If it
	// fails, the keys disappear when their etcd lease expires.
	leaveTimeout = time.Second
)

// Start opens the data folder and joins the cluster. ctx limits only the start, not the
// broker's life. Other brokers may call this one as soon as Start returns, so bind the listener
// for PeerHandler first. With Config.Membership, Start waits for a quorum for as long as ctx allows.
func Start(ctx context.Context, config Config) (*Broker, error) {
	b := &Broker{config: config.withDefaults()}
	if err := b.start(ctx); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Broker) start(ctx context.Context) error {
	c := b.config
	if err := c.validate(); err != nil {
		return err
	}
	instruments := monitor.NewInstruments()
	dir, err := store.OpenDir(c.DataDir, store.Options{
		MinFreeBytes: c.MinFreeBytes, OnSync: instruments.ObserveSync, Logger: c.Logger, FS: c.Machine.FS, Now: c.Machine.Now,
		RewriteBytesPerSecond: c.RewriteBytesPerSecond,
	})
	if err != nil {
		return err
	}
	b.dir = dir
	b.onClose(dir.Close)
	if err := checkFolderIdentity(dir.Identity(), c); err != nil {
		return err
	}
	if err := b.startOrConnectToEtcd(ctx); err != nil {
		return err
	}
	newFolder := dir.Identity().ClusterID == ""
	cluster, err := b.recordOrCheckClusterID(ctx, dir)
	if err != nil {
		return err
	}
	if err := b.takePartInRestore(ctx, dir); err != nil {
		return err
	}
	b.client.UseCounter(dir.Identity().FolderID, dir.MetadataMark().Counter)
	err = b.retryWhileEtcdUnavailable(ctx, func() (err error) {
		b.cache, err = metastore.NewCache(ctx, b.client, c.Logger)
		return err
	})
	if err != nil && errors.Is(err, b.client.Outdated()) {
		b.startWithOutdatedMetadata(cluster, instruments)
		return nil
	} else if err != nil {
		return err
	}
	// That the data folder uses an external etcd is recorded only after the checks above, because a
	// refused start must not tie the folder to an external etcd.
	if folder := dir.Identity(); c.Etcd.external() && !folder.ExternalEtcd {
		folder.ExternalEtcd = true
		if err := dir.SetIdentity(folder); err != nil {
			return err
		}
	}
	b.runUntilClose(b.cache.Run)
	if err := b.endOldRegistrationAndOpenReplicas(ctx, cluster.PeerSecret); err != nil {
		if newFolder && errors.Is(err, member.ErrIDInUse) {
			// The folder holds nothing yet, and must accept the corrected id.
			err = errors.Join(err, dir.SetIdentity(store.Identity{}))
		}
		return err
	}
	loops := b.wireComponents(cluster, instruments)
	b.onClose(b.leaveCluster)
	if err := b.retryWhileEtcdUnavailable(ctx, func() error { return b.member.Register(ctx) }); err != nil {
		return err
	}
	b.runUntilClose(loops...)
	return nil
}

// startWithOutdatedMetadata finishes the start of a broker whose etcd holds older metadata than the
// data folder has used. The broker opens no log and does not register. It keeps running only so
// that its health checks, its metrics and its replies can report the cause.
func (b *Broker) startWithOutdatedMetadata(cluster meta.Cluster, instruments monitor.Instruments) {
	b.cache = metastore.NewEmptyCache(b.client, b.config.Logger)
	b.replicas = replica.NewEmpty(b.buildReplicaDependencies(cluster.PeerSecret))
	b.runUntilClose(b.wireComponents(cluster, instruments)...)
}

func (b *Broker) startOrConnectToEtcd(ctx context.Context) (err error) {
	c := b.config.Etcd
	options := c.clientOptions()
	options.Logger = b.config.Logger
	switch {
	case c.external():
		options.Dial = b.config.Machine.Dial
	case b.config.Membership.enabled():
		if err := b.openClusterPort(ctx, &options); err != nil {
			return err
		}
	default:
		etcd, err := startEtcd(ctx, etcdFolder(b.config.DataDir), c, b.config.Logger)
		if err != nil {
			return err
		}
		b.ownEtcd = etcd
		b.onClose(etcd.Close)
		options.Endpoints, options.Shortcut = etcd.Endpoints(), etcd.server.InterceptTransactions
	}
	err = b.retryWhileEtcdUnavailable(ctx, func() (err error) {
		b.client, err = metastore.Connect(options)
		return err
	})
	if err != nil {
		return err
	}
	b.onClose(b.client.Close)
	if b.node != nil {
		b.node.OnEndpoints(b.client.SetEndpoints)
	}
	return nil
}

// retryWhileEtcdUnavailable calls try again for as long as it fails because etcd is unavailable, up to
// etcdWait. etcd may be starting at the same time as the broker.
func (b *Broker) retryWhileEtcdUnavailable(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, etcdWait)
	defer cancel()
	for {
		err := try()
		if !apierr.Is(err, apierr.MetadataUnavailable) || b.client != nil && b.client.Outdated() != nil {
			return err
		}
		if ctx.Err() == nil {
			b.config.Logger.Warn("waiting for etcd", "endpoints", b.config.Etcd.Endpoints, "error", err)
		}
		if !pause.For(ctx, time.Second) {
			return fmt.Errorf("%s: %w", strings.Join(b.config.Etcd.Endpoints, ","), err)
		}
	}
}

// endOldRegistrationAndOpenReplicas ends the previous process's registration, takes the broker out of
// the in-sync set of any partition whose data it has lost, and opens its logs.
// The broker registers only afterwards, so it cannot be elected in between.
func (b *Broker) endOldRegistrationAndOpenReplicas(ctx context.Context, peerSecret string) error {
	config := b.buildReplicaDependencies(peerSecret)
	return b.retryWhileEtcdUnavailable(ctx, func() error {
		folderReplaced, err := b.member.EndPreviousRegistration(ctx)
		if err != nil {
			return err
		}
		b.replicas, err = replica.Open(ctx, config, folderReplaced)
		return err
	})
}

// buildReplicaDependencies builds the parts that the replicas depend on, and returns their
// configuration.
func (b *Broker) buildReplicaDependencies(peerSecret string) replica.Config {
	c, dir := b.config, b.dir
	b.recorder = restorecheck.NewRecorder(b.client, b.cache, dir, c.Logger)
	b.member = member.New(member.Config{
		ID: c.ID, TTL: c.LeaseTTL, Full: dir.Full, Offer: b.memberOffer, Client: b.client, Cache: b.cache, Logger: c.Logger,
		Broker: c.brokerRecord(dir),
	})
	b.peers = peer.NewClient(peerSecret, c.PeerTLS, c.Machine.Dial)
	b.onClose(func() error { b.peers.Close(); return nil })
	return replica.Config{
		ID: c.ID, MaxLag: c.MaxLag, MoveBytesPerSecond: c.MoveBytesPerSecond, Dir: dir,
		Client: b.client, Cache: b.cache, Recorder: b.recorder, Member: b.member, Peers: b.peers, Logger: c.Logger,
		// b.queueOwners is still nil here. wireComponents sets it before any replica leads, and so
		// before OnLead is first called.
		OnLead: func(ctx context.Context, l *replica.Leader) { b.queueOwners.RunIfQueueLog(ctx, l) },
	}
}

func (b *Broker) leaveCluster() error {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	if err := b.member.Leave(ctx); err != nil {
		b.config.Logger.Warn("the registration in etcd is left to expire", "error", err)
	}
	return nil
}

func (b *Broker) onClose(closer func() error) { b.closers = append(b.closers, closer) }

// runUntilClose starts loops that Close cancels and waits for. They are also cancelled if the
// metadata in etcd turns out to be outdated.
func (b *Broker) runUntilClose(loops ...func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		select {
		case <-b.client.OutdatedDetected():
			cancel()
		case <-ctx.Done():
		}
	})
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	b.onClose(func() error { cancel(); running.Wait(); return nil })
}
