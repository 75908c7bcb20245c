package sim

import "bytes"

// RarePath is a part of the broker that runs only after certain faults.
type RarePath struct {
	Name string
	// count returns how often the cluster's brokers have taken the path.
	count func(*Cluster) int
}

// RarePaths lists the paths that a run counts. If a long series never reaches one of them, the
// faults or the workload have a gap.
var RarePaths = []RarePath{
	{"election", logged("elected leaders")},
	{"election among restarted replicas", logged("elected the longest log among replicas that have all restarted")},
	{"early revocation", logged("ending its registration early")},
	{"running broker's lease ended early", logged("the registration was ended early although this broker is running")},
	{"refusing port accepts again", logged("a broker whose port refused connections accepts them again")},
	{"deposed leader's write", logged("the leadership ended before a write was committed")},
	{"leader resigns", logged("resigned the leadership")},
	{"successor declines", logged("declining a leadership")},
	{"controller steps down", logged("the controller cannot reach the brokers that could lead")},
	{"truncation by epoch", logged("emptied=false")},
	{"follower empties its log", logged("emptied=true")},
	{"torn tail", logged("dropping the torn tail of a log")},
	{"journal replayed", logged("replayed the journal into a log")},
	{"void entries in the journal", logged("the journal's entries for a log are out of date")},
	{"torn tail of the journal", logged("dropping the torn tail of the journal")},
	{"failed write-back", logged("cannot empty the journal")},
	{"damage found", logged("a log is damaged")},
	{"repair of batches", logged("repaired damage from another replica")},
	{"repair of marks", logged("replaced the lost snapshot of the sources' marks")},
	{"recovery from a failed write", logged("a log has recovered and takes writes again")},
	{"start on a faulty disk", logged(exitedOnDiskFault)},
	{"lost copy leaves the in-sync set", logged("this broker's copy is gone")},
	{"moved copy removed", logged("removed a copy that has moved away")},
	{"failed change of an in-sync set", logged("cannot record changes of in-sync sets")},
	{"write to etcd applied after its timeout", func(c *Cluster) int { return c.etcd.Counts().Late }},
	{"new registration of a running broker", logged("the lease ran out; registering again")},
	{"broken watch of etcd", logged("cannot follow etcd")},
	{"compaction", logged("msg=compacting")},
	{"tombstones removed", logged("removes_tombstones=true")},
	{"compacted copy refilled", logged("this copy will be emptied and copied again")},
	{"snapshot of a queue written", logged("wrote a snapshot of the queue")},
	{"queue loaded from a snapshot", logged("loading the queue from a snapshot")},
}

// logged counts a path by a text that a broker logs each time it takes the path.
func logged(text string) func(*Cluster) int {
	return func(c *Cluster) int { return bytes.Count(c.log.contents(), []byte(text)) }
}

// CountRarePaths returns how often the brokers have taken each of RarePaths, by name.
func (c *Cluster) CountRarePaths() map[string]int {
	counts := map[string]int{}
	for _, path := range RarePaths {
		counts[path.Name] = path.count(c)
	}
	return counts
}
