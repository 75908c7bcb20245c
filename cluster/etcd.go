package cluster

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/millrace-mq/millrace/cluster/internal/embedded"
)

// Etcd is a one-member etcd inside this process, for brokers on one machine
// to share. A cluster that must survive the loss of a machine needs a real one.
type Etcd struct{ server *embedded.Server }

// StartEtcd runs etcd on the files in dir, which the caller must have to
// itself. It listens on a private socket, and also on listen if that is a
// loopback URL. The logger may be nil.
func StartEtcd(ctx context.Context, dir, listen string, logger *slog.Logger) (*Etcd, error) {
	server, err := embedded.Start(ctx, dir, listen, cmp.Or(logger, slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, err
	}
	return &Etcd{server}, nil
}

// Endpoints returns the value for EtcdConfig.Endpoints.
func (e *Etcd) Endpoints() []string { return e.server.Endpoints() }

// Close stops etcd.
func (e *Etcd) Close() error { return e.server.Close() }
