// Package schedule generates a deterministic sequence of faults from a seed. It
// does no I/O and reads no clock.
//
// A schedule contains only faults that replication is guaranteed to survive. Each
// round destroys data on at most one broker, and the caller must wait for that
// broker's repair before it starts the next round. Faults that destroy no data may
// overlap with each other and with the recovery from earlier faults.
package schedule

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// Members is the number of brokers, and also the number of etcd members. Both are
// numbered from 1.
const Members = 3

// Kind is a way to break a cluster.
type Kind string

// These are the kinds of fault. In their comments, Broker and Other are the two broker ids in a
// Fault.
const (
	Kill         Kind = "kill"           // Broker gets SIGKILL
	Terminate    Kind = "terminate"      // Broker gets SIGTERM
	Pause        Kind = "pause"          // Broker is stopped with SIGSTOP for longer than its etcd lease
	CutPair      Kind = "cut-pair"       // no packet passes between Broker and Other
	CutOneWay    Kind = "cut-one-way"    // packets from Broker to Other are dropped
	CutCalls     Kind = "cut-calls"      // Broker cannot call Other, but Other can still call Broker
	CutPeers     Kind = "cut-peers"      // Broker reaches etcd, but no other broker
	CutEtcd      Kind = "cut-etcd"       // Broker reaches the other brokers, but not etcd
	Isolate      Kind = "isolate"        // Broker reaches only the clients
	EtcdQuorum   Kind = "etcd-quorum"    // the etcd members numbered Broker and Other are killed
	PowerLoss    Kind = "power-loss"     // Broker is killed and loses the writes that it has not synced
	PowerLossAll Kind = "power-loss-all" // all brokers have a PowerLoss at once
	FullDisk     Kind = "full-disk"      // Broker's disk has no free block
	Wipe         Kind = "wipe"           // Broker restarts with an empty disk
	FlipBit      Kind = "flip-bit"       // Broker restarts with one bit of a segment flipped
	CutFile      Kind = "cut-file"       // Broker restarts with one segment file truncated
	Move         Kind = "move"           // the topic goes down to two replicas and Other is drained; then both are undone
)

// Kinds lists every kind of fault.
var Kinds = []Kind{
	Kill, Terminate, Pause, CutPair, CutOneWay, CutCalls, CutPeers, CutEtcd, Isolate,
	EtcdQuorum, PowerLoss, PowerLossAll, FullDisk, Wipe, FlipBit, CutFile, Move,
}

// DestroysData reports whether the kind destroys synced data.
func (k Kind) DestroysData() bool { return k == Wipe || k == FlipBit || k == CutFile }

// StopsBroker reports whether the kind ends a broker's process.
func (k Kind) StopsBroker() bool {
	return k.DestroysData() || k == Kill || k == Terminate || k == PowerLoss || k == PowerLossAll
}

// These are the brokers' timeouts in a run. Most faults must last longer than
// them, or the cluster would not react.
const (
	LeaseTTL = 2 * time.Second
	MaxLag   = 2 * time.Second
)

const (
	maxOverlap = 3
	// minStop is the shortest duration of a fault that ends a process. It can be
	// below the timeouts, because even a brief stop affects the cluster, and a quick
	// restart exposes races that a slow restart does not.
	minStop    = 100 * time.Millisecond
	minOutage  = LeaseTTL + time.Second
	maxOutage  = 5 * time.Second
	maxStagger = 2 * time.Second
	maxRest    = 2 * time.Second
)

// Fault is a failure of one Kind that lasts for a limited time.
type Fault struct {
	Kind          Kind
	Broker, Other int
	// From and To are when the fault starts and ends, measured from the start of its
	// round.
	From, To time.Duration
	// Dice is a random number that makes the fault's remaining choices: the file and
	// position that FlipBit and CutFile damage, and whether a Move ends by
	// cancelling the unfinished moves.
	Dice uint64
}

func (f Fault) String() string {
	switch f.Kind {
	case PowerLossAll:
		return string(f.Kind)
	case Move:
		return fmt.Sprintf("%s %d", f.Kind, f.Other)
	case CutPair, CutOneWay, CutCalls, EtcdQuorum:
		return fmt.Sprintf("%s %d %d", f.Kind, f.Broker, f.Other)
	}
	return fmt.Sprintf("%s %d", f.Kind, f.Broker)
}

// Round is a group of faults that may overlap in time. Each has a different
// Broker.
type Round struct {
	// Rest is how long to wait, with no fault active, before the round starts.
	Rest   time.Duration
	Faults []Fault
}

// DestructiveFault returns the round's fault that destroys data, if it has one.
func (r Round) DestructiveFault() (Fault, bool) {
	for _, f := range r.Faults {
		if f.Kind.DestroysData() {
			return f, true
		}
	}
	return Fault{}, false
}

// Step is the beginning or the end of a fault.
type Step struct {
	At    time.Duration
	Fault Fault
	Heal  bool
}

// Steps lists what happens in the round, in order.
func (r Round) Steps() []Step {
	var steps []Step
	for _, f := range r.Faults {
		steps = append(steps, Step{f.From, f, false}, Step{f.To, f, true})
	}
	slices.SortStableFunc(steps, func(a, b Step) int { return int((a.At - b.At).Milliseconds()) })
	return steps
}

// GenerateRounds returns rounds that contain the given number of faults in total. It takes
// the kinds from successive random permutations of kinds, so every kind is used
// once before any is used again.
func GenerateRounds(seed uint64, faultCount int, kinds []Kind) []Round {
	rng := rand.New(rand.NewPCG(seed, 0))
	var sequence []Kind
	for len(sequence) < faultCount {
		for _, i := range rng.Perm(len(kinds)) {
			sequence = append(sequence, kinds[i])
		}
	}
	var rounds []Round
	for sequence = sequence[:faultCount]; len(sequence) > 0; {
		round := randomRound(rng, sequence[:min(len(sequence), 1+rng.IntN(maxOverlap))])
		rounds, sequence = append(rounds, round), sequence[len(round.Faults):]
	}
	return rounds
}

// randomRound returns a round with one fault of each of the kinds, in order. It stops
// early rather than add a second fault that destroys data.
func randomRound(rng *rand.Rand, kinds []Kind) Round {
	round, targets := Round{Rest: randomDuration(rng, 0, maxRest)}, rng.Perm(Members)
	for i, kind := range kinds {
		if _, destroyed := round.DestructiveFault(); destroyed && kind.DestroysData() {
			break
		}
		f := Fault{Kind: kind, Broker: 1 + targets[i], Other: 1 + (targets[i]+1+rng.IntN(Members-1))%Members, Dice: rng.Uint64()}
		if i > 0 {
			f.From = randomDuration(rng, 0, maxStagger)
		}
		shortest := minOutage
		if kind.StopsBroker() {
			shortest = minStop
		}
		f.To = f.From + randomDuration(rng, shortest, maxOutage)
		round.Faults = append(round.Faults, f)
	}
	return round
}

func randomDuration(rng *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(rng.Int64N(int64(most-least)))).Truncate(time.Millisecond)
}
