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
	minStop   = 100 * time.Millisecond
	minOutage = LeaseTTL + time.Second
	maxOutage = 5 * time.Second
	// maxGap is the longest rest before a round, and the latest start of a fault within its round.
	maxGap = 2 * time.Second

	// In a dense schedule, one fault in longOutageOneIn outlasts the timeouts, and the others last
	// up to maxBriefOutage.
	longOutageOneIn = 4
	maxBriefOutage  = 800 * time.Millisecond
	maxDenseGap     = 500 * time.Millisecond

	// MaxClockJump is the furthest that a ClockJump moves a clock.
	MaxClockJump = 10 * time.Second
)

// Options describe a schedule.
type Options struct {
	Seed   uint64
	Faults int
	// Brokers is the number of brokers, which are numbered from 1. It must be at least 3.
	Brokers int
	Kinds   []Kind
	// Dense makes most faults brief and the rests between them short.
	Dense bool
}

// Fault is a failure of one Kind that lasts for a limited time.
type Fault struct {
	Kind          Kind
	Broker, Other int
	// From and To are when the fault starts and ends, measured from the start of its
	// round.
	From, To time.Duration
	// Dice is a random number that makes the fault's remaining choices, such as the file and
	// position that FlipBit damages, or whether a Move ends by cancelling the unfinished moves.
	Dice uint64
}

// Stops reports whether the broker's process is down while the fault lasts.
func (f Fault) Stops(broker int) bool {
	return f.Kind == PowerLossAll || f.Kind.StopsBroker() && f.Broker == broker
}

// Pauses reports whether the broker's process is paused while the fault lasts.
func (f Fault) Pauses(broker int) bool { return f.Kind == Pause && f.Broker == broker }

// Refuses reports whether a firewall refuses one broker's connections to another while the fault lasts.
func (f Fault) Refuses(from, to int) bool {
	if f.Kind == RefuseLink {
		return from == f.Broker && to == f.Other
	}
	return (f.Kind == RefuseAll || f.Kind == RefuseIsolate) && to == f.Broker && from != to
}

func (f Fault) String() string {
	switch f.Kind {
	case PowerLossAll, EtcdTimeouts, EtcdLag, EtcdRestart, EtcdExpiry:
		return string(f.Kind)
	case Move:
		return fmt.Sprintf("%s %d", f.Kind, f.Other)
	case CutPair, CutOneWay, CutCalls, RefuseLink, EtcdQuorum:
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

// DestroysData reports whether one of the round's faults destroys data.
func (r Round) DestroysData() bool {
	return slices.ContainsFunc(r.Faults, func(f Fault) bool { return f.Kind.DestroysData() })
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

// Rounds returns rounds that contain o.Faults faults in total. It takes the kinds from successive
// random permutations of o.Kinds, so every kind is used once before any is used again.
func (o Options) Rounds() []Round {
	rng := rand.New(rand.NewPCG(o.Seed, 0))
	var sequence []Kind
	for len(sequence) < o.Faults {
		for _, i := range rng.Perm(len(o.Kinds)) {
			sequence = append(sequence, o.Kinds[i])
		}
	}
	var rounds []Round
	for sequence = sequence[:o.Faults]; len(sequence) > 0; {
		round := o.randomRound(rng, sequence[:min(len(sequence), 1+rng.IntN(maxOverlap))])
		rounds, sequence = append(rounds, round), sequence[len(round.Faults):]
	}
	return rounds
}

// randomRound returns a round with one fault of each of the kinds, in order. It stops
// early rather than add a second fault that destroys data.
func (o Options) randomRound(rng *rand.Rand, kinds []Kind) Round {
	gap := maxGap
	if o.Dense {
		gap = maxDenseGap
	}
	round, targets := Round{Rest: randomDuration(rng, 0, gap)}, rng.Perm(o.Brokers)
	for i, kind := range kinds {
		if round.DestroysData() && kind.DestroysData() {
			break
		}
		f := Fault{Kind: kind, Broker: 1 + targets[i], Other: 1 + (targets[i]+1+rng.IntN(o.Brokers-1))%o.Brokers, Dice: rng.Uint64()}
		if i > 0 {
			f.From = randomDuration(rng, 0, gap)
		}
		f.To = f.From + o.randomLength(rng, kind)
		round.Faults = append(round.Faults, f)
	}
	return round
}

func (o Options) randomLength(rng *rand.Rand, kind Kind) time.Duration {
	switch {
	case o.Dense && rng.IntN(longOutageOneIn) != 0:
		return randomDuration(rng, time.Millisecond, maxBriefOutage)
	case o.Dense && kind == CutPeers: // A controller that is cut off steps down only after more than maxOutage.
		return 2 * randomDuration(rng, minOutage, maxOutage)
	case !o.Dense && kind.StopsBroker():
		return randomDuration(rng, minStop, maxOutage)
	}
	return randomDuration(rng, minOutage, maxOutage)
}

func randomDuration(rng *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(rng.Int64N(int64(most-least)))).Truncate(time.Millisecond)
}
