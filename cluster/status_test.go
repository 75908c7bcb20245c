package cluster

import "testing"

func TestStatusTellsReadOnlyPartitionsFromOfflineAndUnderReplicatedOnes(t *testing.T) {
	tc := newTestCluster(t, 3)
	tc.create("singles", 3, 1)
	tc.create("pairs", 3, 2)
	tc.create("triples", 3, 3)
	counts := func(offline, readOnly, underReplicated int) func() bool {
		return func() bool {
			s := tc.nodes[1].Status()
			return s.OfflinePartitions == offline && s.ReadOnlyPartitions == readOnly && s.UnderReplicatedPartitions == underReplicated
		}
	}
	tc.stop(3)
	tc.eventually("broker 3's partitions are counted", counts(1, 2, 6))
	tc.start(3)
	tc.eventually("none is counted", counts(0, 0, 0))
}
