package embedded

import (
	"fmt"
	"path/filepath"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
)

// CopyAsOnlyMember makes a one-member etcd in the new folder dir, from the keys that a stopped member
// had applied. memberDir is that member's "member" folder, which is only read.
//
// etcd's --force-new-cluster would change the member's files in place, and it cannot serve here. It
// keeps etcd's cluster id, so old members would still be accepted. And it only removes the other
// members, so a learner would be left without any voter.
func CopyAsOnlyMember(memberDir, dir string) error {
	c := newEtcdConfig(dir, nil, zap.NewNop())
	err := snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: filepath.Join(memberDir, "snap", "db"), SkipHashCheck: true, // Only a saved snapshot has a hash.
		Name: c.Name, OutputDataDir: dir, PeerURLs: []string{embed.DefaultInitialAdvertisePeerURLs}, InitialCluster: c.InitialCluster,
	})
	if err != nil {
		return fmt.Errorf("copying the etcd member in %s: %w", memberDir, err)
	}
	return nil
}
