package cluster

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/catalog"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/metastore"
	"github.com/millrace-mq/millrace/store"
)

// Config describes a broker. DataDir and Advertise are required; any other
// field left at zero takes the default given with it.
type Config struct {
	// ID tells this broker from the others on its etcd. Default 1.
	ID int
	// DataDir holds the logs, and the embedded etcd's files.
	DataDir string
	// Advertise is the base URL at which other brokers reach this one.
	Advertise string
	// PeerTLS is for calls to brokers that advertise an https URL. By default
	// the system's authorities vouch for them.
	PeerTLS *tls.Config
	// Rack names a failure domain; a partition's replicas are spread over racks.
	Rack string
	// Etcd says where the metadata lives.
	Etcd EtcdConfig
	// LeaseTTL is how long a silent broker counts as alive, rounded up to
	// whole seconds. Default 3 s.
	LeaseTTL time.Duration
	// MaxLag is how long a follower may stay behind and still be in sync.
	// Default 5 s.
	MaxLag time.Duration
	// MoveBytesPerSecond bounds what moves copy to this broker, and what they
	// copy from it. Default none.
	MoveBytesPerSecond int64
	// MinFreeBytes is the disk space below which writes are refused. Default none.
	MinFreeBytes int64
	// DefaultPartitions is for topics that name no count. Default 1.
	DefaultPartitions int
	// DefaultReplicas is for topics that name no count. Default 1 with etcd
	// embedded, and 3 otherwise.
	DefaultReplicas int
	// DefaultMaxRecordBytes is for topics that name no limit. Default 1 MiB.
	DefaultMaxRecordBytes int
	// MaxPartitions bounds one topic. Default 1,024.
	MaxPartitions int
	// Logger defaults to one that discards.
	Logger *slog.Logger
}

// EtcdConfig names an external etcd or, without Endpoints, asks for the
// embedded one.
type EtcdConfig struct {
	Endpoints []string
	// Prefix is where the cluster's keys live. Default "/millrace".
	Prefix         string
	TLS            *tls.Config
	User, Password string
	// Listen also opens the embedded etcd at this loopback URL.
	Listen string
}

func (c EtcdConfig) external() bool { return len(c.Endpoints) > 0 }

func (c EtcdConfig) options() metastore.Options {
	return metastore.Options{Endpoints: c.Endpoints, Prefix: c.Prefix, TLS: c.TLS, User: c.User, Password: c.Password}
}

// record is how the broker appears in etcd.
func (c Config) record(dir *store.Dir) meta.Broker {
	return meta.Broker{URL: strings.TrimRight(c.Advertise, "/"), Rack: c.Rack, FolderID: dir.Identity().FolderID}
}

func (c Config) check() error {
	if c.ID < 1 {
		return fmt.Errorf("a broker's id is a number from 1 up, not %d", c.ID)
	}
	if u, err := url.Parse(c.Advertise); err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return fmt.Errorf("the advertised address must be a URL such as http://broker-1:8470, not %q", c.Advertise)
	}
	return nil
}

func (c Config) withDefaults() Config {
	replicas := 1
	if c.Etcd.external() {
		replicas = 3
	}
	c.ID = cmp.Or(c.ID, 1)
	c.Etcd.Prefix = cmp.Or(c.Etcd.Prefix, "/millrace")
	c.LeaseTTL = cmp.Or(c.LeaseTTL, 3*time.Second)
	c.MaxLag = cmp.Or(c.MaxLag, 5*time.Second)
	c.DefaultPartitions = cmp.Or(c.DefaultPartitions, 1)
	c.DefaultReplicas = cmp.Or(c.DefaultReplicas, replicas)
	c.DefaultMaxRecordBytes = cmp.Or(c.DefaultMaxRecordBytes, 1<<20)
	c.MaxPartitions = cmp.Or(c.MaxPartitions, 1024)
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return c
}

func (c Config) topicDefaults() catalog.Defaults {
	return catalog.Defaults{Partitions: c.DefaultPartitions, Replicas: c.DefaultReplicas, MaxRecordBytes: c.DefaultMaxRecordBytes, MaxPartitions: c.MaxPartitions}
}
