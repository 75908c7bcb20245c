// Package cluster runs a broker as a member of a cluster. A Broker's methods work whichever
// broker leads the partition: a call is forwarded to the leader, and it waits and is retried
// while the leader changes. A single broker is a cluster of one, and runs the same code.
//
// Every error that a running Broker returns is or wraps an *apierr.Error.
package cluster

import (
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/millrace-mq/millrace/cluster/internal/admin"
	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/consumer"
	"github.com/millrace-mq/millrace/cluster/internal/feature"
	"github.com/millrace-mq/millrace/cluster/internal/filter"
	"github.com/millrace-mq/millrace/cluster/internal/member"
	"github.com/millrace-mq/millrace/cluster/internal/membership"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/cluster/internal/monitor"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
	"github.com/millrace-mq/millrace/cluster/internal/queue"
	"github.com/millrace-mq/millrace/cluster/internal/reader"
	"github.com/millrace-mq/millrace/cluster/internal/replica"
	"github.com/millrace-mq/millrace/cluster/internal/restorecheck"
	"github.com/millrace-mq/millrace/cluster/internal/topicio"
	"github.com/millrace-mq/millrace/store"
)

// A Broker's methods come from these parts, which Start wires together. The
// aliases keep the embedded fields unexported.
type (
	topicAdmin     = admin.Topics      // CreateTopic, AlterTopic, DeleteTopic
	placement      = admin.Placement   // Elect, Rebalance, Drain, Moves
	topicClient    = topicio.Client    // Produce, Read, Bounds, Await, GetKey, WriteKey, CompactTopic
	consumerGroups = consumer.Service  // Poll, Ack, Group, ResetGroup
	health         = monitor.Health    // Status, Ready
	rateMeter      = monitor.RateMeter // Rates, CountSent
	exporter       = monitor.Exporter  // Metrics
)

// Broker is a running member of a cluster. It is safe for concurrent use.
type Broker struct {
	*topicAdmin
	*placement
	*topicClient
	*consumerGroups
	*health
	*rateMeter
	*exporter

	config      Config
	dir         *store.Dir
	node        *membership.Node // nil unless the embedded etcd is shared
	ownEtcd     *Etcd            // nil unless the embedded etcd serves only this broker
	client      *metastore.Client
	cache       *metastore.Cache
	recorder    *restorecheck.Recorder
	member      *member.Member
	peers       *peer.Client
	replicas    *replica.Set
	catalog     *catalog.Catalog
	features    *feature.Gate
	queues      *Queues
	queueOwners *queue.Owners
	peerHandler http.Handler

	// closers undo the steps of Start. Close calls them in reverse order.
	closers   []func() error
	closeOnce sync.Once
}

// Topic looks a topic up in the broker's view of the metadata.
func (b *Broker) Topic(name string) (Topic, error) { return b.catalog.Topic(name) }

// Topics returns every topic, sorted by name.
func (b *Broker) Topics() []Topic { return b.catalog.Topics() }

// NewReader returns a Reader at the positions, which must be sorted by
// partition. The Reader keeps the slice. An offset may be Earliest.
func (b *Broker) NewReader(t Topic, positions []Position, o ReadOptions) *Reader {
	return reader.New(b, t, positions, o)
}

// CompileFilter compiles a CEL expression for ReadOptions.Filter.
func CompileFilter(expression string) (*Filter, error) { return filter.Compile(expression) }

// NewRequirement returns the checker for a Topic.Require that is not "". The caller must free it.
// Produce does not check records, so a caller that accepts them from clients does so first.
func NewRequirement(expression string) (*Requirement, error) {
	return filter.NewRequirement(expression)
}

// CheckSourceName returns an error unless a source's name follows the rules for names.
func CheckSourceName(name string) error { return catalog.CheckName("source", name) }

// CheckCompacted returns a Conflict error unless the topic is compacted, and so has access by key.
func CheckCompacted(t Topic) error { return catalog.CheckCompacted(t) }

// PeerHandler returns the HTTP handler for calls from other brokers. Mount it on every path
// under /internal/.
func (b *Broker) PeerHandler() http.Handler { return b.peerHandler }

// Close leaves the cluster and closes the logs. Later calls do nothing.
func (b *Broker) Close() (err error) {
	b.closeOnce.Do(func() {
		for _, closer := range slices.Backward(b.closers) {
			err = errors.Join(err, closer())
		}
	})
	return err
}
