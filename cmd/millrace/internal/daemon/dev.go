package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-mq/millrace/cluster"
)

const devDir = "dev"

// ServeDevCluster runs several brokers that share their etcd in this process until ctx ends. They
// listen on consecutive ports starting at c.Listen, or on free ports if that port
// is 0. Their files go in the subfolder "dev" of c.Broker.DataDir, so they do not
// mix with the files of a broker that Serve ran in the same folder.
func ServeDevCluster(ctx context.Context, c Config, brokers int) (err error) {
	root := filepath.Join(c.Broker.DataDir, devDir)
	if _, err := os.Stat(devBrokerDir(root, brokers+1)); err == nil {
		return fmt.Errorf("%s holds more than %d brokers; raise --brokers, or give another --data", root, brokers)
	}
	if err := c.tuneRuntimeAndLoadCredentials(ctx); err != nil {
		return err
	}
	listeners, err := checkAccessAndListen(c, brokers)
	if err != nil {
		return err
	}
	defer closeAll(listeners...)
	var urls []string
	for _, listener := range listeners {
		urls = append(urls, c.localURL(listener))
	}
	// The first release ran one etcd beside the brokers, and a folder that it made goes on that way.
	if _, err = os.Stat(filepath.Join(root, "etcd", "member")); err == nil {
		etcd, startErr := cluster.StartEtcd(ctx, filepath.Join(root, "etcd"), "", c.Logger)
		if startErr != nil {
			return ignoreIfCancelled(ctx, startErr)
		}
		defer func() { err = errors.Join(err, etcd.Close()) }()
		c.Broker.Etcd.Endpoints = etcd.Endpoints()
	} else {
		if err := initDevCluster(ctx, root); err != nil {
			return ignoreIfCancelled(ctx, err)
		}
		// All of the brokers start together, so they can have a new key each time.
		c.Broker.Membership = cluster.MembershipConfig{Listen: "127.0.0.1:0", Key: cluster.NewKey(), Join: urls}
	}
	c.capacity = connectionLimitsFor(c, brokers)

	group, ctx := errgroup.WithContext(ctx)
	var starting sync.WaitGroup
	for i, listener := range listeners {
		member := c
		member.Broker.ID, member.Broker.DataDir = i+1, devBrokerDir(root, i+1)
		member.Logger = c.Logger.With("broker", i+1)
		if i == 0 && len(devBrokerDirs(root)) == 1 {
			member.Broker.Membership.Join = nil // The first broker of a new cluster would wait in vain for their answers.
		}
		starting.Add(1)
		started := sync.OnceFunc(starting.Done)
		group.Go(func() error {
			defer started()
			return serveOn(ctx, member, listener, started)
		})
	}
	starting.Wait()
	if ctx.Err() == nil {
		c.Logger.Info("cluster ready", "urls", strings.Join(urls, ","))
	}
	return group.Wait()
}

// initDevCluster founds the cluster in the first broker's folder, unless the cluster exists.
func initDevCluster(ctx context.Context, root string) error {
	if len(devBrokerDirs(root)) > 1 {
		return nil
	}
	if err := cluster.InitDataFolder(ctx, devBrokerDir(root, 1)); !errors.Is(err, cluster.ErrHasCluster) {
		return err
	}
	return nil
}

// LogFolders returns the paths to inspect in order to find all logs under path. Normally
// the result is just path. If path is a data folder that ServeDevCluster has used, or is
// its "dev" subfolder, the result includes each dev broker's folder.
func LogFolders(path string) []string {
	if brokers := devBrokerDirs(path); len(brokers) > 0 && filepath.Base(path) == devDir {
		return brokers
	}
	brokers := devBrokerDirs(filepath.Join(path, devDir))
	if entries, _ := os.ReadDir(path); len(entries) == 1 && len(brokers) > 0 {
		return brokers
	}
	return append([]string{path}, brokers...) // path itself may hold logs written by Serve
}

var brokerDirName = regexp.MustCompile(`^broker[0-9]+$`)

func devBrokerDirs(root string) (dirs []string) {
	entries, _ := os.ReadDir(root) // a bad path is reported later, when the logs are read
	for _, entry := range entries {
		if brokerDirName.MatchString(entry.Name()) {
			dirs = append(dirs, filepath.Join(root, entry.Name()))
		}
	}
	return dirs
}

func devBrokerDir(root string, id int) string {
	return filepath.Join(root, fmt.Sprintf("broker%d", id))
}
