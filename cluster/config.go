package cluster

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/store"
)

// Config describes a broker. DataDir and Advertise are required. Any other field that is left
// at zero takes the default that its comment gives.
type Config struct {
	// ID identifies the broker, and must be unique in the cluster. The default is 1.
	ID int
	// DataDir holds the logs, and the embedded etcd's files.
	DataDir string
	// Advertise is the base URL at which other brokers reach this one.
	Advertise string
	// PeerTLS configures calls to brokers that advertise an https URL. By default their
	// certificates are verified against the system's root certificates.
	PeerTLS *tls.Config
	// Rack names the broker's failure domain. A partition's replicas are spread across racks.
	Rack string
	// Etcd selects the etcd that stores the cluster's metadata.
	Etcd EtcdConfig
	// Membership, if set, makes the embedded etcd one that several brokers share.
	Membership MembershipConfig
	// LeaseTTL is how long the broker still counts as alive after it last renewed its etcd
	// lease. It is rounded up to whole seconds. The default is 3 s.
	LeaseTTL time.Duration
	// MaxLag is how long a follower may stay behind its leader before it is removed from the
	// in-sync set. The default is 5 s.
	MaxLag time.Duration
	// MoveBytesPerSecond limits the rate at which replica moves copy data to this broker and,
	// separately, from it. By default there is no limit.
	MoveBytesPerSecond int64
	// RewriteBytesPerSecond limits the rate at which this broker compacts and compresses its logs. By
	// default there is no limit.
	RewriteBytesPerSecond int64
	// MinFreeBytes is the free disk space below which writes are refused. By default no space
	// is reserved.
	MinFreeBytes int64
	// DefaultPartitions is the number of partitions of a topic that is created without one.
	// The default is 1.
	DefaultPartitions int
	// DefaultReplicas is the number of replicas of a topic that is created without one. The
	// default is 3 with an external etcd or once three brokers share the embedded one, and 1 otherwise.
	DefaultReplicas int
	// DefaultMaxRecordBytes is the record size limit of a topic that is created without one.
	// The default is 1 MiB.
	DefaultMaxRecordBytes int
	// MaxPartitions is the most partitions that one topic may have. The default is 1,024.
	MaxPartitions int
	// MaxQueues is the most queues that one topic may have. The default is 1,000.
	MaxQueues int
	// MaxOpenPerQueue is the most records that one queue may have read and not yet finished.
	// The default is 1,000,000.
	MaxOpenPerQueue int64
	// MaxOpenPerBroker is the same limit for all the queues that this broker owns together.
	// The default is 5,000,000.
	MaxOpenPerBroker int64
	// PushAllow lists where this broker may connect to push a queue's records. By default it may
	// connect nowhere.
	PushAllow []PushRule
	// ListenAddresses lists, as host:port, where this process listens. No queue may push there,
	// nor to any broker's advertised address or to etcd.
	ListenAddresses []string
	// Logger receives the broker's log messages. By default they are discarded.
	Logger *slog.Logger
	// Machine is what the broker runs on. By default it is the operating system.
	Machine Machine
}

// EtcdConfig says how to reach an external etcd. If Endpoints is empty, the broker runs an
// embedded etcd instead.
type EtcdConfig struct {
	Endpoints []string
	// Prefix is the start of all of the cluster's keys. The default is "/millrace".
	Prefix         string
	TLS            *tls.Config
	User, Password string
	// Listen, if set, is a loopback URL at which the embedded etcd also accepts clients.
	Listen string
	// QuotaBytes is the size at which the embedded etcd stops taking writes. The default is 2 GiB.
	QuotaBytes int64
}

func (c EtcdConfig) external() bool { return len(c.Endpoints) > 0 }

func (c EtcdConfig) clientOptions() metastore.Options {
	return metastore.Options{Endpoints: c.Endpoints, Prefix: c.Prefix, TLS: c.TLS, User: c.User, Password: c.Password}
}

// brokerRecord returns the record that describes this broker in etcd.
func (c Config) brokerRecord(dir *store.Dir) meta.Broker {
	return meta.Broker{URL: strings.TrimRight(c.Advertise, "/"), Rack: c.Rack, FolderID: dir.Identity().FolderID}
}

func (c Config) validate() error {
	if c.ID < 1 {
		return fmt.Errorf("a broker's id is a number from 1 up, not %d", c.ID)
	}
	if u, err := url.Parse(c.Advertise); err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return fmt.Errorf("the advertised address must be a URL such as http://broker-1:8470, not %q", c.Advertise)
	}
	if quota := c.Etcd.QuotaBytes; quota != 0 && quota < embedded.MinQuotaBytes {
		return fmt.Errorf("--etcd-quota-bytes must be at least %d MiB", embedded.MinQuotaBytes>>20)
	}
	if c.Membership.enabled() && (c.Etcd.external() || c.Etcd.Listen != "") {
		return errors.New("--cluster-listen shares the embedded etcd, so it goes with neither --etcd nor --etcd-listen")
	}
	return nil
}

func (c Config) withDefaults() Config {
	replicas := 1
	if c.Etcd.external() {
		replicas = 3
	} else if c.Membership.enabled() {
		replicas = catalog.ReplicasByClusterSize
	}
	c.ID = cmp.Or(c.ID, 1)
	c.Etcd.Prefix = cmp.Or(c.Etcd.Prefix, "/millrace")
	c.LeaseTTL = cmp.Or(c.LeaseTTL, 3*time.Second)
	c.MaxLag = cmp.Or(c.MaxLag, 5*time.Second)
	c.DefaultPartitions = cmp.Or(c.DefaultPartitions, 1)
	c.DefaultReplicas = cmp.Or(c.DefaultReplicas, replicas)
	c.DefaultMaxRecordBytes = cmp.Or(c.DefaultMaxRecordBytes, 1<<20)
	c.MaxPartitions = cmp.Or(c.MaxPartitions, 1024)
	c.MaxQueues = cmp.Or(c.MaxQueues, 1000)
	c.MaxOpenPerQueue = cmp.Or(c.MaxOpenPerQueue, 1_000_000)
	c.MaxOpenPerBroker = cmp.Or(c.MaxOpenPerBroker, 5_000_000)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	if c.Machine.Now == nil {
		c.Machine.Now = time.Now
	}
	return c
}

func (c Config) topicDefaults() catalog.Defaults {
	return catalog.Defaults{Partitions: c.DefaultPartitions, Replicas: c.DefaultReplicas, MaxRecordBytes: c.DefaultMaxRecordBytes, MaxPartitions: c.MaxPartitions}
}
