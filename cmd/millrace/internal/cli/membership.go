package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace-mq/millrace/cluster"
)

// maxKeyFileBytes limits what is read from --cluster-key-file.
const maxKeyFileBytes = 4096

// membershipFlags are the flags with which brokers share their embedded etcd.
type membershipFlags struct {
	ClusterListen  string   `group:"Cluster" placeholder:"HOST:PORT" help:"Share the embedded etcd with other brokers, over this port."`
	ClusterKeyFile string   `group:"Cluster" placeholder:"FILE" help:"File of the secret that the brokers share, from \"millrace cluster key\"."`
	Join           []string `group:"Cluster" placeholder:"URL" help:"Brokers through which a new data folder finds its cluster. May include this one."`
}

func (f *membershipFlags) checkMembershipFlags() error {
	_, _, err := net.SplitHostPort(f.ClusterListen)
	switch {
	case (f.ClusterListen == "") != (f.ClusterKeyFile == ""):
		return errors.New("--cluster-listen and --cluster-key-file go together")
	case f.ClusterListen == "" && len(f.Join) > 0:
		return errors.New("--join needs --cluster-listen and --cluster-key-file")
	case f.ClusterListen != "" && err != nil:
		return fmt.Errorf("--cluster-listen takes HOST:PORT: %w", err)
	case strings.ContainsAny(strings.Join(f.Join, ""), "@?"):
		return errors.New("the URLs of --join are logged, so they take no credentials and no query")
	}
	for _, text := range f.Join {
		if u, err := url.Parse(text); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
			return fmt.Errorf("--join %q is not a broker's URL, such as http://broker1:8470", text)
		}
	}
	return nil
}

func (f *membershipFlags) membershipConfig() (c cluster.MembershipConfig, err error) {
	if f.ClusterListen == "" {
		return c, nil
	}
	c.Listen = f.ClusterListen
	for _, text := range f.Join {
		c.Join = append(c.Join, strings.TrimRight(text, "/"))
	}
	if c.Key, err = readClusterKey(f.ClusterKeyFile); err != nil {
		return c, fmt.Errorf("--cluster-key-file: %w", err)
	}
	return c, nil
}

// readClusterKey returns the file's content without a byte order mark and the white space around it.
func readClusterKey(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxKeyFileBytes+1))
	if len(text) > maxKeyFileBytes {
		err = fmt.Errorf("%s is longer than %d bytes", path, maxKeyFileBytes)
	}
	return strings.TrimSpace(string(text)), errors.Join(err, file.Close())
}

type clusterInitCmd struct {
	Data string `default:"./data" help:"Data folder of the first broker."`
}

func (c *clusterInitCmd) Run(ctx context.Context) error {
	if err := cluster.InitDataFolder(ctx, c.Data); err != nil {
		return err
	}
	printToStderr("%s now holds a new cluster; start its broker with --cluster-listen, and run init on no other", c.Data)
	return nil
}

type clusterKeyCmd struct{}

func (clusterKeyCmd) Run() error {
	_, err := fmt.Println(cluster.NewKey())
	return err
}
