package schedule

import (
	"math/rand/v2"
	"slices"
)

// Kind is a way to break a cluster.
type Kind string

// These kinds of fault work on real processes and in the simulation. In their comments, Broker
// and Other are the two broker ids in a Fault.
const (
	Kill          Kind = "kill"           // Broker gets SIGKILL
	Terminate     Kind = "terminate"      // Broker gets SIGTERM
	Pause         Kind = "pause"          // Broker is stopped with SIGSTOP
	CutPair       Kind = "cut-pair"       // no packet passes between Broker and Other
	CutOneWay     Kind = "cut-one-way"    // packets from Broker to Other are dropped
	CutCalls      Kind = "cut-calls"      // Broker cannot call Other, but Other can still call Broker
	CutPeers      Kind = "cut-peers"      // Broker reaches etcd, but no other broker
	CutEtcd       Kind = "cut-etcd"       // Broker reaches the other brokers, but not etcd
	Isolate       Kind = "isolate"        // Broker reaches only the clients
	RefuseLink    Kind = "refuse-link"    // a firewall resets and refuses Broker's connections to Other
	RefuseAll     Kind = "refuse-all"     // a firewall resets and refuses every other broker's connections to Broker
	RefuseIsolate Kind = "refuse-isolate" // RefuseAll and CutEtcd at once, so Broker does not learn that it is taken for dead
	EtcdQuorum    Kind = "etcd-quorum"    // etcd loses its quorum; of real members, those numbered Broker and Other are killed
	PowerLoss     Kind = "power-loss"     // Broker is killed and loses the writes that it has not synced
	PowerLossAll  Kind = "power-loss-all" // all brokers have a PowerLoss at once
	FullDisk      Kind = "full-disk"      // Broker's disk has no free block
	Wipe          Kind = "wipe"           // Broker restarts with an empty disk
	FlipBit       Kind = "flip-bit"       // Broker restarts with one bit of a log's files flipped
	CutFile       Kind = "cut-file"       // Broker restarts with one file of a log truncated
	Move          Kind = "move"           // Other is drained, with fewer replicas if that needs it; then this is undone
)

// These kinds of fault work only in the simulation.
const (
	SlowNetwork  Kind = "slow-network"  // packets to and from Broker are delayed
	LostReplies  Kind = "lost-replies"  // Broker's connections are reset again and again, with calls in flight
	SlowDisk     Kind = "slow-disk"     // Broker's fsyncs are slow, or its disk hangs
	DiskErrors   Kind = "disk-errors"   // some or all of Broker's writes and fsyncs fail
	ClockJump    Kind = "clock-jump"    // Broker's wall clock jumps forward or back, and returns
	EtcdTimeouts Kind = "etcd-timeouts" // writes to etcd time out, and are applied at once, later or never
	EtcdLag      Kind = "etcd-lag"      // watches deliver their events late
	EtcdRestart  Kind = "etcd-restart"  // etcd drops its connections and compacts its history
	EtcdExpiry   Kind = "etcd-expiry"   // every etcd lease expires at once
)

// Kinds lists the kinds of fault for real processes.
var Kinds = []Kind{
	Kill, Terminate, Pause, CutPair, CutOneWay, CutCalls, CutPeers, CutEtcd, Isolate, RefuseLink, RefuseAll, RefuseIsolate,
	EtcdQuorum, PowerLoss, PowerLossAll, FullDisk, Wipe, FlipBit, CutFile, Move,
}

// SimulatedKinds lists the kinds of fault for the simulation, which are all kinds.
var SimulatedKinds = slices.Concat(Kinds, []Kind{
	SlowNetwork, LostReplies, SlowDisk, DiskErrors, ClockJump, EtcdTimeouts, EtcdLag, EtcdRestart, EtcdExpiry,
})

// DestroysData reports whether the kind destroys synced data.
func (k Kind) DestroysData() bool { return k == Wipe || k == FlipBit || k == CutFile }

// StopsBroker reports whether the kind ends a broker's process.
func (k Kind) StopsBroker() bool {
	return k.DestroysData() || k == Kill || k == Terminate || k == PowerLoss || k == PowerLossAll
}

// SomeSimulatedKinds returns the kinds for one seed, which are between two and all of them. A few
// kinds in a run meet each other often, and many kinds reach the states that need several.
//
// Only one seed in four keeps ClockJump, because the checker must then allow for wrong clocks
// throughout the run.
func SomeSimulatedKinds(seed uint64) []Kind {
	rng, kinds := rand.New(rand.NewPCG(seed, 1)), slices.Clone(SimulatedKinds)
	if rng.IntN(4) != 0 {
		kinds = slices.DeleteFunc(kinds, func(k Kind) bool { return k == ClockJump })
	}
	rng.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	return kinds[:2+rng.IntN(len(kinds)-1)]
}
