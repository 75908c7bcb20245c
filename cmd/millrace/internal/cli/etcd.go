package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/transport"

	"github.com/millrace-mq/millrace/cluster"
)

var errSecretInURL = errors.New("the URLs of --advertise and etcd are logged, so they take no credentials and no query; use --etcd-user and --etcd-password")

// etcdFlags are the flags that select the etcd that stores the cluster's metadata,
// and the credentials for it.
type etcdFlags struct {
	Etcd         []string `group:"etcd" placeholder:"URL" help:"Members of an external etcd. Without it, etcd is embedded."`
	EtcdPrefix   string   `group:"etcd" default:"/millrace" help:"Where the cluster's keys live."`
	EtcdCA       string   `group:"etcd" placeholder:"FILE" help:"Certificates that vouch for etcd. Default: the system's."`
	EtcdCert     string   `group:"etcd" placeholder:"FILE" help:"Certificate to show to etcd."`
	EtcdKey      string   `group:"etcd" placeholder:"FILE" help:"Private key of --etcd-cert."`
	EtcdUser     string   `group:"etcd" placeholder:"NAME" help:"User to sign in to etcd as."`
	EtcdPassword string   `group:"etcd" help:"Password of --etcd-user; best given as a variable or in the file."`
}

// checkEtcdFlags returns an error if the etcd flags conflict, or if a URL may contain
// credentials.
func (f *etcdFlags) checkEtcdFlags() error {
	switch {
	case strings.ContainsAny(strings.Join(f.Etcd, ""), "@?"):
		return errSecretInURL
	case cmp.Or(f.EtcdCA, f.EtcdCert) != "" && slices.ContainsFunc(f.Etcd, func(u string) bool { return strings.HasPrefix(u, "http://") }):
		return errors.New("etcd's TLS flags need https URLs in --etcd")
	case len(f.Etcd) == 0 && cmp.Or(f.EtcdCA, f.EtcdCert, f.EtcdKey, f.EtcdUser) != "":
		return errors.New("etcd's TLS and user flags need --etcd")
	case (f.EtcdCert == "") != (f.EtcdKey == ""):
		return errors.New("--etcd-cert and --etcd-key go together")
	case (f.EtcdUser == "") != (f.EtcdPassword == ""):
		return errors.New("--etcd-user and --etcd-password go together")
	}
	return nil
}

func (f *etcdFlags) etcdConfig() (c cluster.EtcdConfig, err error) {
	c = cluster.EtcdConfig{Endpoints: f.Etcd, Prefix: f.EtcdPrefix, User: f.EtcdUser, Password: f.EtcdPassword}
	if f.EtcdCA == "" && f.EtcdCert == "" {
		return c, nil
	}
	if c.TLS, err = (transport.TLSInfo{TrustedCAFile: f.EtcdCA, CertFile: f.EtcdCert, KeyFile: f.EtcdKey}).ClientConfig(); err != nil {
		return c, fmt.Errorf("etcd's TLS files: %w", err)
	}
	return c, nil
}
