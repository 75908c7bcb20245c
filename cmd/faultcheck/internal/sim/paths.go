package sim

import "bytes"

// RarePath is a part of the broker that runs only after certain faults.
type RarePath struct {
	Name string
	// Logged is a text that a broker logs each time it takes the path.
	Logged string
}

// RarePaths lists the paths that a run counts. If a long series never reaches one of them, the
// faults or the workload have a gap.
var RarePaths = []RarePath{
	{"truncation by epoch", "cutting the log back to match the leader's"},
	{"repair", "repaired damage from another replica"},
	{"torn tail", "dropping the torn tail of a log"},
	{"damage found", "a log is damaged"},
	{"recovery from a failed write", "a log has recovered and takes writes again"},
	{"lost copy leaves the in-sync set", "this broker's copy is gone, so it leaves the in-sync set"},
	{"moved copy removed", "removed a copy that has moved away"},
	{"election", "elected leaders"},
	{"controller steps down", "the controller cannot reach the brokers that could lead, and steps down"},
	{"failed change of an in-sync set", "cannot record changes of in-sync sets"},
	{"new registration of a running broker", "the lease ran out; registering again"},
	{"watch of etcd broken", "cannot follow etcd; serving from the last metadata seen"},
	{"start on a faulty disk", exitedOnDiskFault},
}

// CountRarePaths returns how often the brokers have taken each of RarePaths, by name.
func (c *Cluster) CountRarePaths() map[string]int {
	counts, log := map[string]int{}, c.log.contents()
	for _, path := range RarePaths {
		counts[path.Name] = bytes.Count(log, []byte(path.Logged))
	}
	return counts
}
