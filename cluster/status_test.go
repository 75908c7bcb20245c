package cluster

import "testing"

func TestStatusTellsReadOnlyPartitionsFromOfflineAndUnderReplicatedOnes(t *testing.T) {
	r := newRig(t, 3)
	r.create("singles", 3, 1)
	r.create("pairs", 3, 2)
	r.create("triples", 3, 3)
	counts := func(offline, readOnly, underReplicated int) func() bool {
		return func() bool {
			s := r.nodes[1].Status()
			return s.OfflinePartitions == offline && s.ReadOnlyPartitions == readOnly && s.UnderReplicatedPartitions == underReplicated
		}
	}
	r.stop(3)
	r.eventually("broker 3's partitions are counted", counts(1, 2, 6))
	r.start(3)
	r.eventually("none is counted", counts(0, 0, 0))
}
