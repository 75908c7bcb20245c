package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/millrace-mq/millrace/cmd/millrace/internal/daemon"
)

type serveCmd struct {
	Config string `placeholder:"FILE" help:"JSON file of settings, named as these flags are. Flags and variables win over it."`
	brokerFlags
	Pprof string `placeholder:"HOST:PORT" help:"Serve Go's profiles here, on loopback only."`

	ID        positiveInt `group:"Cluster" default:"1" help:"This broker's number, which no other in the cluster has."`
	Advertise string      `group:"Cluster" placeholder:"URL" help:"Where other brokers reach this one. Default: the address that it listens on."`
	Rack      string      `group:"Cluster" help:"Failure domain; a partition's replicas are spread over racks."`
	membershipFlags

	etcdFlags
	EtcdListen     string           `group:"etcd" placeholder:"URL" help:"Also open the embedded etcd here, on loopback only."`
	EtcdQuotaBytes positiveByteSize `group:"etcd" default:"2GiB" help:"Size at which the embedded etcd stops taking writes; at least 16MiB."`
}

// BeforeResolve loads the config file. The command-line parser, kong, calls it before it gives
// values to the flags that are not on the command line.
func (s *serveCmd) BeforeResolve(ctx *kong.Context) error {
	return loadConfigFileAsFallback(ctx, "config")
}

// Validate rejects invalid flags. The command-line parser, kong, calls it before Run.
func (s *serveCmd) Validate() error {
	advertise, err := url.Parse(s.Advertise)
	switch {
	case strings.ContainsAny(s.Advertise+s.EtcdListen, "@?"):
		return errSecretInURL // checked first, so that no other error message quotes a secret
	case s.Advertise != "" && (err != nil || advertise.Host == "" || (advertise.Scheme != "http" && advertise.Scheme != "https")):
		return fmt.Errorf("--advertise %q is not a URL such as http://broker1:8470", s.Advertise)
	case s.TLSCert != "" && advertise.Scheme == "http":
		return errors.New("with --tls-cert, --advertise must be an https URL")
	case len(s.Etcd) > 0 && s.EtcdListen != "":
		return errors.New("--etcd-listen opens the embedded etcd, which --etcd replaces")
	case s.ClusterListen != "" && (len(s.Etcd) > 0 || s.EtcdListen != ""):
		return errors.New("--cluster-listen shares the embedded etcd, so it goes with neither --etcd nor --etcd-listen")
	}
	return cmp.Or(s.checkMembershipFlags(), s.checkEtcdFlags(), s.checkBrokerFlags())
}

func (s *serveCmd) Run(ctx context.Context) error {
	etcd, err := s.etcdConfig()
	if err != nil {
		return err
	}
	etcd.Listen, etcd.QuotaBytes = s.EtcdListen, int64(s.EtcdQuotaBytes)
	c := s.daemonConfig()
	c.Broker.ID, c.Broker.Rack, c.Broker.Advertise = int(s.ID), s.Rack, strings.TrimRight(s.Advertise, "/")
	c.Broker.Etcd = etcd
	if c.Broker.Membership, err = s.membershipConfig(); err != nil {
		return err
	}
	if s.Pprof != "" {
		bound, stop, err := daemon.StartPprofServer(s.Pprof, c.Logger)
		if err != nil {
			return err
		}
		defer stop()
		c.Broker.ListenAddresses = []string{bound}
	}
	return daemon.Serve(ctx, c)
}

type devCmd struct {
	Brokers positiveInt `default:"3" help:"Brokers to run, on ports from --listen up; at most 32."`
	brokerFlags
}

// Validate rejects invalid flags. The command-line parser, kong, calls it before Run.
func (d *devCmd) Validate() error {
	if d.Brokers > 32 {
		return errors.New("--brokers is at most 32")
	}
	return d.checkBrokerFlags()
}

func (d *devCmd) Run(ctx context.Context) error {
	d.DefaultReplicas = cmp.Or(d.DefaultReplicas, min(d.Brokers, 3))
	return daemon.ServeDevCluster(ctx, d.daemonConfig(), int(d.Brokers))
}
