package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"go.etcd.io/etcd/client/pkg/v3/transport"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/cmd/millrace/internal/daemon"
)

type serveCmd struct {
	Config string `placeholder:"FILE" help:"JSON file of settings, named as these flags are. Flags and variables win over it."`
	brokerFlags
	Pprof string `placeholder:"HOST:PORT" help:"Serve Go's profiles here, on loopback only."`

	ID        count  `group:"Cluster" default:"1" help:"This broker's number, which no other in the cluster has."`
	Advertise string `group:"Cluster" placeholder:"URL" help:"Where other brokers reach this one. Default: the address that it listens on."`
	Rack      string `group:"Cluster" help:"Failure domain; a partition's replicas are spread over racks."`

	Etcd         []string `group:"etcd" placeholder:"URL" help:"Members of an external etcd. Without it, etcd is embedded."`
	EtcdPrefix   string   `group:"etcd" default:"/millrace" help:"Where the cluster's keys live."`
	EtcdCA       string   `group:"etcd" placeholder:"FILE" help:"Certificates that vouch for etcd. Default: the system's."`
	EtcdCert     string   `group:"etcd" placeholder:"FILE" help:"Certificate to show to etcd."`
	EtcdKey      string   `group:"etcd" placeholder:"FILE" help:"Private key of --etcd-cert."`
	EtcdUser     string   `group:"etcd" placeholder:"NAME" help:"User to sign in to etcd as."`
	EtcdPassword string   `group:"etcd" help:"Password of --etcd-user; best given as a variable or in the file."`
	EtcdListen   string   `group:"etcd" placeholder:"URL" help:"Also open the embedded etcd here, on loopback only."`
}

// BeforeResolve is called by kong before it fills in the flags not given.
func (s *serveCmd) BeforeResolve(ctx *kong.Context) error {
	return addConfigFile(ctx, "config")
}

// Validate is called by kong once the flags are set.
func (s *serveCmd) Validate() error {
	advertise, err := url.Parse(s.Advertise)
	switch {
	case strings.ContainsAny(s.Advertise+s.EtcdListen+strings.Join(s.Etcd, ""), "@?"):
		// First, so that no later message quotes them.
		return errors.New("the URLs of --advertise and etcd are logged, so they take no credentials and no query; use --etcd-user and --etcd-password")
	case s.Advertise != "" && (err != nil || advertise.Host == "" || (advertise.Scheme != "http" && advertise.Scheme != "https")):
		return fmt.Errorf("--advertise %q is not a URL such as http://broker1:8470", s.Advertise)
	case s.TLSCert != "" && advertise.Scheme == "http":
		return errors.New("with --tls-cert, --advertise must be an https URL")
	case cmp.Or(s.EtcdCA, s.EtcdCert) != "" && slices.ContainsFunc(s.Etcd, func(u string) bool { return strings.HasPrefix(u, "http://") }):
		return errors.New("etcd's TLS flags need https URLs in --etcd")
	case len(s.Etcd) > 0 && s.EtcdListen != "":
		return errors.New("--etcd-listen opens the embedded etcd, which --etcd replaces")
	case len(s.Etcd) == 0 && cmp.Or(s.EtcdCA, s.EtcdCert, s.EtcdKey, s.EtcdUser) != "":
		return errors.New("etcd's TLS and user flags need --etcd")
	case (s.EtcdCert == "") != (s.EtcdKey == ""):
		return errors.New("--etcd-cert and --etcd-key go together")
	case (s.EtcdUser == "") != (s.EtcdPassword == ""):
		return errors.New("--etcd-user and --etcd-password go together")
	}
	return s.check()
}

func (s *serveCmd) Run(ctx context.Context) error {
	etcdTLS, err := s.etcdTLS()
	if err != nil {
		return fmt.Errorf("etcd's TLS files: %w", err)
	}
	c := s.config()
	c.Broker.ID, c.Broker.Rack, c.Broker.Advertise = int(s.ID), s.Rack, strings.TrimRight(s.Advertise, "/")
	c.Broker.Etcd = cluster.EtcdConfig{
		Endpoints: s.Etcd,
		Prefix:    s.EtcdPrefix,
		TLS:       etcdTLS,
		User:      s.EtcdUser,
		Password:  s.EtcdPassword,
		Listen:    s.EtcdListen,
	}
	if s.Pprof != "" {
		stop, err := daemon.StartProfiler(s.Pprof, c.Logger)
		if err != nil {
			return err
		}
		defer stop()
	}
	return daemon.Serve(ctx, c)
}

// etcdTLS is nil when no file is given.
func (s *serveCmd) etcdTLS() (*tls.Config, error) {
	if s.EtcdCA == "" && s.EtcdCert == "" {
		return nil, nil
	}
	return transport.TLSInfo{TrustedCAFile: s.EtcdCA, CertFile: s.EtcdCert, KeyFile: s.EtcdKey}.ClientConfig()
}

type devCmd struct {
	Brokers count `default:"3" help:"Brokers to run, on ports from --listen up; at most 32."`
	brokerFlags
}

// Validate is called by kong once the flags are set.
func (d *devCmd) Validate() error {
	if d.Brokers > 32 {
		return errors.New("--brokers is at most 32")
	}
	return d.check()
}

func (d *devCmd) Run(ctx context.Context) error {
	d.DefaultReplicas = cmp.Or(d.DefaultReplicas, min(d.Brokers, 3))
	return daemon.Dev(ctx, d.config(), int(d.Brokers))
}
