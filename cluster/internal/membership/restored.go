package membership

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/millrace-mq/millrace/cluster/internal/embedded"
	"github.com/millrace-mq/millrace/cluster/internal/meta"
	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

const (
	// originName is the file that holds the origin of a restored etcd.
	originName   = "origin.json"
	originFormat = 1
	// replacedName holds the files of the broker's member in the etcd that a restore has replaced.
	replacedName = "replaced"

	// A starting broker looks for a restored etcd at once, and a running one every replacementInterval.
	replacementInterval = 5 * time.Second
	replacementTimeout  = time.Second
)

// origin says which import or recovery founded an etcd, and is zero for one that "cluster init" founded.
// A restore founds a new etcd for the same cluster, whose other brokers may still hold members of the
// old one. The etcd with the latest origin wins, so those brokers leave the old one.
type origin struct {
	// Cluster is the cluster's id, which a restore keeps.
	Cluster string `json:"cluster_id"`
	// ImportedAt is in epoch milliseconds.
	ImportedAt int64 `json:"imported_at"`
}

// originFile is the content of origin.json.
type originFile struct {
	Format int `json:"format"`
	origin
}

// MarkRestored records that the etcd in dir replaces every etcd of the cluster that is older than
// importedAt, which is in epoch milliseconds.
func MarkRestored(dir, clusterID string, importedAt int64) error {
	return folder(dir).saveOrigin(origin{clusterID, importedAt})
}

// MemberFolder returns the folder with the newest complete member in etcd's folder, if there is one.
func MemberFolder(dir string) (path string, ok bool) {
	f := folder(dir)
	if r, _ := f.load(); embedded.HasMember(dir) && !r.Joining { // The member is of use even if the record is unreadable.
		return f.path(memberName), true
	}
	_, err := os.Stat(f.path(removedName))
	return f.path(removedName), err == nil
}

func (f folder) saveOrigin(o origin) error {
	if o == (origin{}) {
		return nil
	}
	text, err := json.Marshal(originFile{originFormat, o})
	if err != nil {
		return err
	}
	return f.replace(originName, append(text, '\n'))
}

// loadOrigin returns the stored origin, or the zero origin if there is none.
func (f folder) loadOrigin() (origin, error) {
	var stored originFile
	text, err := os.ReadFile(f.path(originName))
	if errors.Is(err, fs.ErrNotExist) {
		return origin{}, nil
	} else if err == nil {
		err = json.Unmarshal(text, &stored)
	}
	if err != nil {
		return origin{}, fmt.Errorf("%s is unreadable: %w", f.path(originName), err)
	}
	if stored.Format != originFormat {
		return origin{}, fmt.Errorf("%s has format %d, and this version of Millrace knows only format %d", f.path(originName), stored.Format, originFormat)
	}
	return stored.origin, nil
}

func (n *Node) setOrigin(o origin) error {
	n.origin.Store(&o)
	return n.folder.saveOrigin(o)
}

// findReplacement asks the cluster ports at the addresses, and the brokers of Config.Join, for an etcd
// that has replaced this broker's. It returns the address of a broker that is in the latest, or "".
func (n *Node) findReplacement(ctx context.Context, addresses []string) (address string, latest origin) {
	ctx, cancel := context.WithTimeout(ctx, replacementTimeout)
	defer cancel()
	var mu sync.Mutex
	latest = *n.origin.Load()
	ask := func(at string) {
		var r report
		if at == n.address || getJSON(ctx, n.peers, "https://"+at+reportPath, &r) != nil || r.ClusterID == n.clusterID.Load() {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if r.Origin.Cluster == n.config.Cluster() && r.Origin.ImportedAt > latest.ImportedAt {
			address, latest = at, r.Origin
		}
	}
	var asking sync.WaitGroup
	for _, at := range addresses {
		asking.Go(func() { ask(at) })
	}
	for _, url := range n.otherBrokers() {
		asking.Go(func() {
			if r, err := n.askBroker(ctx, url); err == nil && !slices.Contains(addresses, r.Members[0].Address) {
				ask(r.Members[0].Address)
			}
		})
	}
	asking.Wait()
	return address, latest
}

// leaveIfReplaced makes a starting broker give up its member and its list of voters, if its etcd has
// been replaced. It looks even if that etcd has a quorum, since two old voters may return together.
func (n *Node) leaveIfReplaced(ctx context.Context) error {
	if n.config.Cluster() == "" {
		return nil
	}
	address, latest := n.findReplacement(ctx, n.record.Voters)
	if address == "" {
		return nil
	}
	n.config.Logger.Warn("the cluster's metadata has been restored; this broker leaves the old etcd and joins the new one", "through", address)
	if err := n.stopMember(); err != nil {
		return err
	}
	if embedded.HasMember(n.config.Dir) {
		if err := errors.Join(os.RemoveAll(n.folder.path(replacedName)), os.Rename(n.folder.path(memberName), n.folder.path(replacedName))); err != nil {
			return err
		}
	}
	n.clusterID.Store(0)
	n.members.Store(new(meta.EtcdMembers))
	n.record.Voters = []string{address}
	// The origin is saved last, so that a broker that crashes before then does all of this again.
	if err := n.dropMember(); err != nil {
		return err
	}
	return n.setOrigin(latest)
}

// AwaitReplacement returns true once another broker reports an etcd that has replaced this one's, and
// false when ctx ends. The broker must then stop serving, and joins the new etcd at its next start.
func (n *Node) AwaitReplacement(ctx context.Context) bool {
	for pause.For(ctx, replacementInterval) {
		if address, _ := n.findReplacement(ctx, n.members.Load().Addresses()); address != "" {
			return true
		}
	}
	return false
}
