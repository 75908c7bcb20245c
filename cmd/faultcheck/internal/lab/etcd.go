package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// prepareEtcd adds the separate etcd members, or founds the embedded cluster in the first broker's
// data folder.
func (l *Lab) prepareEtcd(binary string) error {
	if l.embedded {
		key, err := exec.Command(l.millrace, "cluster", "key").Output()
		if err != nil {
			return fmt.Errorf("millrace cluster key: %w", err)
		}
		if err := os.WriteFile(l.keyFile(), key, 0o600); err != nil {
			return err
		}
		return runCommand("", l.millrace, "cluster", "init", "--data", l.brokers[0].disk.dataDir())
	}
	for id := 1; id <= Members; id++ {
		if err := l.addEtcd(id, binary); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) keyFile() string { return filepath.Join(l.scratchDir(), "cluster.key") }

func (l *Lab) addEtcd(id int, binary string) error {
	var members []string
	for other := 1; other <= Members; other++ {
		members = append(members, fmt.Sprintf("etcd%d=%s", other, etcdHost(other).url(etcdPeerPort)))
	}
	name, h := fmt.Sprint("etcd", id), etcdHost(id)
	n, err := l.createNodeWithNamespace(name, h, binary, "--name", name, "--data-dir", filepath.Join(l.scratchDir(), name),
		"--listen-client-urls", h.url(etcdClientPort), "--advertise-client-urls", h.url(etcdClientPort),
		"--listen-peer-urls", h.url(etcdPeerPort), "--initial-advertise-peer-urls", h.url(etcdPeerPort),
		"--initial-cluster", strings.Join(members, ","), "--log-level", "warn")
	l.etcd = append(l.etcd, n)
	return err
}

// etcdFlags returns the flags with which the broker on h finds etcd.
func (l *Lab) etcdFlags(h networkHost) []string {
	urls := func(host func(int) networkHost, port int) string {
		var all []string
		for id := 1; id <= Members; id++ {
			all = append(all, host(id).url(port))
		}
		return strings.Join(all, ",")
	}
	if l.embedded {
		return []string{"--cluster-listen", fmt.Sprintf("%s:%d", h, clusterPort), "--cluster-key-file", l.keyFile(), "--join", urls(brokerHost, brokerPort)}
	}
	return []string{"--etcd", urls(etcdHost, etcdClientPort)}
}

// etcdProcess returns the process that runs an etcd member.
func (l *Lab) etcdProcess(id int) *node {
	if l.embedded {
		return l.brokers[id-1]
	}
	return l.etcd[id-1]
}
