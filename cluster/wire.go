package cluster

import (
	"context"

	"github.com/millrace-mq/millrace/cluster/internal/admin"
	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/consumer"
	"github.com/millrace-mq/millrace/cluster/internal/controller"
	"github.com/millrace-mq/millrace/cluster/internal/detector"
	"github.com/millrace-mq/millrace/cluster/internal/feature"
	"github.com/millrace-mq/millrace/cluster/internal/group"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/monitor"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/push"
	"github.com/millrace-mq/millrace/cluster/internal/queue"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/route"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
)

// wireComponents builds the broker's parts on top of its replicas and its metadata. It
// returns the loops to run once the broker has registered.
func (b *Broker) wireComponents(cluster meta.Cluster, instruments monitor.Instruments) []func(context.Context) {
	c, node, meter := b.config, b.replicas.Node, new(traffic.Meter)
	b.catalog = &catalog.Catalog{View: b.cache.View, CheckConnected: b.member.CheckConnected, Outdated: b.client.Outdated}
	b.features = feature.NewGate(b.client, b.cache, c.Logger)
	router := route.Router{Self: c.ID, Cache: b.cache}
	b.topicClient = topicio.NewClient(router, b.catalog, node, meter, b.features)

	updater := admin.NewUpdater(b.client, b.cache, b.catalog, node, c.Logger)
	b.topicAdmin, b.placement = admin.NewTopics(updater, b.features, c.topicDefaults()), admin.NewPlacement(updater)

	source := reader.NewSource(b.catalog, b.topicClient)
	addresses := metastore.NewAddresses(b.client, b.cache)
	guard := &push.Guard{
		Broker: c.ID, Allow: c.PushAllow, Connect: c.Machine.Dial,
		ClusterAddresses: func() []string { return append(addresses.List(), c.ListenAddresses...) },
	}
	b.queueOwners = queue.NewOwners(queue.Config{
		Cache: b.cache, Source: source, MaxOpenPerQueue: c.MaxOpenPerQueue, MaxOpenPerBroker: c.MaxOpenPerBroker, Logger: c.Logger,
		Client: b.client, DialPush: guard.Dial, Now: c.Machine.Now,
	})
	b.queues = &Queues{
		queueAdmin:  admin.NewQueues(updater, b.features, b.topicClient, guard, c.MaxQueues),
		queueClient: queue.NewClient(router, b.catalog, b.topicClient, b.peers, b.queueOwners),
	}
	b.member.OnEndedEarly = instruments.WrongRevocations.Inc
	failures := detector.New(detector.Config{
		ID: c.ID, Client: b.client, Cache: b.cache, Peers: b.peers, Logger: c.Logger, OnRevoke: instruments.EarlyRevocations.Inc,
	})
	b.peerHandler = peer.NewHandler(c.ID, cluster.PeerSecret, b.replicas, b.replicas, meter, append(b.queueOwners.Routes(), failures.Routes()...)...)

	groups := group.New(group.Config{Client: b.client, Cache: b.cache, Secret: cluster.PeerSecret, Logger: c.Logger, Now: c.Machine.Now})
	b.consumerGroups = consumer.NewService(groups, b.client, b.topicClient, source)

	b.health = monitor.NewHealth(cluster.ID, b.member, b.cache, b.replicas.CaughtUp, b.metadataRole)
	b.rateMeter = monitor.NewRateMeter(c.ID, b.cache, b.peers, meter)
	b.exporter = monitor.NewExporter(monitor.Sources{
		Instruments: instruments, Health: b.health, Dir: b.dir, Local: node(c.ID),
		Groups: b.consumerGroups, Queues: b.queues.queueClient, Placement: b.placement, Traffic: meter,
		CompactionDelay: b.replicas.CompactionDelay, EtcdStats: b.etcdStats,
	})

	elections := &controller.Controller{ID: c.ID, Client: b.client, Cache: b.cache, Member: b.member, Node: node, Logger: c.Logger}
	beforeRegistering := b.cache.View()
	loops := []func(context.Context){
		b.member.Run, b.recorder.Run, b.replicas.Run, elections.Run, failures.Run, groups.Run,
		func(ctx context.Context) { instruments.CountLeaderChanges(ctx, b.cache, beforeRegistering, c.ID) },
		func(ctx context.Context) { monitor.SweepTraffic(ctx, meter, b.cache) },
	}
	if b.node != nil {
		loops = append(loops, b.wireMembership(), b.stopServingIfEtcdIsReplaced)
	}
	if len(c.PushAllow) > 0 {
		loops = append(loops, addresses.Run)
	}
	return loops
}
