// Package cluster is a broker and its place among others. A Broker's calls work
// wherever the partition's leader is: they are forwarded, and held and retried
// through a change of leader. A single broker is a cluster of one, on the same
// code path.
//
// Every error from a running Broker carries an *apierr.Error.
package cluster

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/group"
	"github.com/millrace-mq/millrace/cluster/internal/member"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/replica"
	"github.com/millrace-mq/millrace/cluster/internal/traffic"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

// Broker is a running member of a cluster. It is safe for concurrent use.
type Broker struct {
	config      Config
	clusterID   string
	client      *metastore.Client
	cache       *metastore.Cache
	member      *member.Member
	replicas    *replica.Set
	groups      *group.Service
	peerHandler http.Handler
	peers       *peer.Client
	dir         *store.Dir

	traffic traffic.Meter
	instruments

	// placing makes each placement see the one before it.
	placing chan struct{}

	// closers undo the steps of Start, last first.
	closers   []func() error
	closeOnce sync.Once
}

// PeerHandler serves the other brokers, on every path under /internal/.
func (b *Broker) PeerHandler() http.Handler { return b.peerHandler }

// DefaultTopic returns the topic that CreateTopic would make with no settings.
func (b *Broker) DefaultTopic(name string) (Topic, error) {
	topic, err := b.config.newTopic(name, TopicSettings{})
	return publicTopic(topic), err
}

// Ready returns nil while the broker is serving. With inSync, each of its
// replicas must also have caught up, so that another broker can be stopped.
// A copy that a move is filling does not count, since nothing rests on it yet.
func (b *Broker) Ready(inSync bool) error {
	if b.member.Stopping() {
		return apierr.New(apierr.LeaderUnavailable, "broker %d is shutting down", b.config.ID)
	}
	if !inSync {
		return nil
	}
	if err := b.checkConnected(); err != nil {
		return err
	}
	view, behind := b.cache.View(), 0
	for p := range view.Partitions() {
		if slices.Contains(p.Replicas, b.config.ID) && !p.Bootstrapping(b.config.ID) &&
			(!p.InSync(b.config.ID) || view.Leader(p.Partition) == 0 || !b.replicas.CaughtUp(p.Key)) {
			behind++
		}
	}
	if behind > 0 {
		return apierr.New(apierr.NotEnoughReplicas, "%d of broker %d's replicas have not caught up", behind, b.config.ID)
	}
	return nil
}

// HandOver moves the broker's duties to others, so that it can stop without a
// pause in service. It returns once all have gone that can go. The broker must
// go on serving meanwhile.
func (b *Broker) HandOver(ctx context.Context) error {
	if err := b.member.AnnounceStop(ctx); err != nil {
		return err
	}
	_, err := b.cache.Await(ctx, func(view *meta.View) bool {
		for p := range view.Partitions() {
			if b.owesHandOver(view, p) {
				return false
			}
		}
		return true
	})
	if err != nil {
		return apierr.New(apierr.Timeout, "broker %d has not handed over all of its partitions", b.config.ID)
	}
	return nil
}

func (b *Broker) owesHandOver(view *meta.View, p meta.TopicPartition) bool {
	switch view.Leader(p.Partition) {
	case 0:
		return false
	case b.config.ID:
		return slices.ContainsFunc(p.ISR, func(id int) bool { return view.Live[id].Available() })
	}
	return p.InSync(b.config.ID) && len(p.ISR) > p.MinInSync()
}

// Close leaves the cluster and closes the logs. Later calls do nothing.
func (b *Broker) Close() (err error) {
	b.closeOnce.Do(func() {
		for _, closer := range slices.Backward(b.closers) {
			err = errors.Join(err, closer())
		}
	})
	return err
}
