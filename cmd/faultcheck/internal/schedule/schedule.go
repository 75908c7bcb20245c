// Package schedule turns a seed into faults. It does no I/O and reads no clock.
//
// A schedule stays inside what replication promises: a round destroys data on
// one broker at most, and whoever plays it lets that heal before the next.
// Faults that destroy nothing overlap freely, with each other and with the
// recovery from earlier ones.
package schedule

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// Members is the number of brokers, and of etcd members. Both count from 1.
const Members = 3

// Kind is a way to break a cluster.
type Kind string

// The kinds. "It" is the fault's Broker.
const (
	Kill         Kind = "kill"           // SIGKILL
	Terminate    Kind = "terminate"      // SIGTERM
	Pause        Kind = "pause"          // SIGSTOP, past the lease
	CutPair      Kind = "cut-pair"       // no packet passes between it and Other
	CutOneWay    Kind = "cut-one-way"    // its packets do not reach Other
	CutCalls     Kind = "cut-calls"      // its connections to Other are dead, while Other's to it work
	CutPeers     Kind = "cut-peers"      // it reaches etcd, but no broker
	CutEtcd      Kind = "cut-etcd"       // it reaches the brokers, but not etcd
	Isolate      Kind = "isolate"        // it reaches clients alone
	EtcdQuorum   Kind = "etcd-quorum"    // the etcd members numbered Broker and Other are killed
	PowerLoss    Kind = "power-loss"     // it loses what it has not synced
	PowerLossAll Kind = "power-loss-all" // so does every broker at once
	FullDisk     Kind = "full-disk"      // its disk has no free block
	Wipe         Kind = "wipe"           // it comes back with an empty disk
	FlipBit      Kind = "flip-bit"       // it comes back with one bit of a segment flipped
	CutFile      Kind = "cut-file"       // it comes back with a segment cut short
	Move         Kind = "move"           // the topic goes down to two replicas and Other is drained; then both are undone
)

// Kinds lists every kind.
var Kinds = []Kind{
	Kill, Terminate, Pause, CutPair, CutOneWay, CutCalls, CutPeers, CutEtcd, Isolate,
	EtcdQuorum, PowerLoss, PowerLossAll, FullDisk, Wipe, FlipBit, CutFile, Move,
}

// Destroys reports whether the kind destroys synced data.
func (k Kind) Destroys() bool { return k == Wipe || k == FlipBit || k == CutFile }

// Stops reports whether the kind ends a broker's process.
func (k Kind) Stops() bool {
	return k.Destroys() || k == Kill || k == Terminate || k == PowerLoss || k == PowerLossAll
}

// Timeouts of the brokers, which most faults must outlast to be noticed.
const (
	LeaseTTL = 2 * time.Second
	MaxLag   = 2 * time.Second
)

const (
	maxOverlap = 3
	// A stop is noticed however short it is, and a quick return has races of its own.
	minStop    = 100 * time.Millisecond
	minOutage  = LeaseTTL + time.Second
	maxOutage  = 5 * time.Second
	maxStagger = 2 * time.Second
	maxRest    = 2 * time.Second
)

// Fault is one thing that is broken for a while.
type Fault struct {
	Kind          Kind
	Broker, Other int
	// From and To count from the start of the round.
	From, To time.Duration
	// Dice picks the file and the place that FlipBit and CutFile damage, and
	// whether a Move ends with a cancel.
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

// Round is faults that may overlap, each aimed at another broker.
type Round struct {
	// Rest is the time without faults before it.
	Rest   time.Duration
	Faults []Fault
}

// Destruction returns the round's fault that destroys data, if it has one.
func (r Round) Destruction() (Fault, bool) {
	for _, f := range r.Faults {
		if f.Kind.Destroys() {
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

// New returns rounds with so many faults in all. No kind comes again before
// each of the others has had its turn.
func New(seed uint64, faults int, kinds []Kind) []Round {
	dice := rand.New(rand.NewPCG(seed, 0))
	var deck []Kind
	for len(deck) < faults {
		for _, i := range dice.Perm(len(kinds)) {
			deck = append(deck, kinds[i])
		}
	}
	var rounds []Round
	for deck = deck[:faults]; len(deck) > 0; {
		round := deal(dice, deck[:min(len(deck), 1+dice.IntN(maxOverlap))])
		rounds, deck = append(rounds, round), deck[len(round.Faults):]
	}
	return rounds
}

// deal makes a round of the kinds, up to the second that destroys data.
func deal(dice *rand.Rand, kinds []Kind) Round {
	round, targets := Round{Rest: between(dice, 0, maxRest)}, dice.Perm(Members)
	for i, kind := range kinds {
		if _, destroyed := round.Destruction(); destroyed && kind.Destroys() {
			break
		}
		f := Fault{Kind: kind, Broker: 1 + targets[i], Other: 1 + (targets[i]+1+dice.IntN(Members-1))%Members, Dice: dice.Uint64()}
		if i > 0 {
			f.From = between(dice, 0, maxStagger)
		}
		shortest := minOutage
		if kind.Stops() {
			shortest = minStop
		}
		f.To = f.From + between(dice, shortest, maxOutage)
		round.Faults = append(round.Faults, f)
	}
	return round
}

func between(dice *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(dice.Int64N(int64(most-least)))).Truncate(time.Millisecond)
}
