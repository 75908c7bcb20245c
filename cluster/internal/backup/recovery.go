package backup

import (
	"fmt"
	"slices"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Recovery marks metadata that was read from one member of a shared etcd, or from an etcd that has
// lost writes. It may be behind by any amount, and no log need show that, so a restore always treats
// such a file as outdated. Only a Rebuild can make its settings trustworthy again.
//
// The file's ExportedAt is the time of the recovery, so it is later than every write. A copy that
// is outside the file's in-sync set is therefore trusted only if it has a later leader epoch.
type Recovery struct {
	// Lost lists the brokers for which the restore does not wait. One that reports its logs before
	// the restore has finished takes part like any other.
	Lost []int `json:"lost_brokers"`
}

func (f File) isLost(broker int) bool {
	return f.Recovery != nil && slices.Contains(f.Recovery.Lost, broker)
}

// QueuesThatPush names the queues that a restore pauses, because the file lacks their secrets.
func (f File) QueuesThatPush() (names []string) {
	for _, t := range f.Topics {
		for _, q := range t.Queues {
			if q.Push != nil {
				names = append(names, fmt.Sprintf("queue %s of %s", q.Name, t.Name))
			}
		}
	}
	return names
}

// LogsInSyncOnlyOnLostBrokers names the partitions and queues whose in-sync replicas are all on lost
// brokers. They are offline after the restore, unless another copy has a later leader epoch.
func (f File) LogsInSyncOnlyOnLostBrokers() (names []string) {
	survives := func(p meta.Placement) bool {
		return slices.ContainsFunc(p.ISR, func(id int) bool { return !f.isLost(id) })
	}
	for _, t := range f.Topics {
		for index, p := range t.Placement {
			if !survives(p) {
				names = append(names, fmt.Sprintf("partition %d of %s", index, t.Name))
			}
		}
		for _, q := range t.Queues {
			if !survives(q.Log) {
				names = append(names, fmt.Sprintf("queue %s of %s", q.Name, t.Name))
			}
		}
	}
	return names
}
