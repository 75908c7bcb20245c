package cluster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/membership"
)

// Etcd is a single-member etcd that runs inside this process, and that brokers on the same
// machine can share. A cluster that must survive the loss of a machine needs
// MembershipConfig, or an external etcd with several members.
type Etcd struct{ server *embedded.Server }

// StartEtcd runs etcd with its files in dir, which no other process may be using. It listens on
// a private socket and, unless listen is empty, also on that loopback URL. The logger may be
// nil.
func StartEtcd(ctx context.Context, dir, listen string, logger *slog.Logger) (*Etcd, error) {
	return startEtcd(ctx, dir, EtcdConfig{Listen: listen}, logger)
}

func startEtcd(ctx context.Context, dir string, c EtcdConfig, logger *slog.Logger) (*Etcd, error) {
	if membership.Belongs(dir) {
		return nil, fmt.Errorf("%q belongs to a cluster whose brokers share their etcd, and cannot be used alone; start with --cluster-listen and --cluster-key-file", dir)
	}
	server, err := embedded.Start(ctx, dir, c.Listen, c.QuotaBytes, cmp.Or(logger, slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, err
	}
	return &Etcd{server}, nil
}

// Endpoints returns the value for EtcdConfig.Endpoints.
func (e *Etcd) Endpoints() []string { return e.server.Endpoints() }

// Close stops etcd.
func (e *Etcd) Close() error { return e.server.Close() }
