package schedule

import (
	"slices"
	"testing"
)

func rounds(seed uint64, faults int) []Round {
	return Options{Seed: seed, Faults: faults, Brokers: 3, Kinds: Kinds}.Rounds()
}

func faultsOf(rounds []Round) (faults []Fault) {
	for _, round := range rounds {
		faults = append(faults, round.Faults...)
	}
	return faults
}

func TestTheSeedAloneDecidesTheSchedule(t *testing.T) {
	first := faultsOf(rounds(7, 12))
	if again := faultsOf(rounds(7, 12)); !slices.Equal(first, again) {
		t.Errorf("one seed gave %v and %v", first, again)
	}
	if other := faultsOf(rounds(8, 12)); slices.Equal(first, other) {
		t.Errorf("two seeds gave %v", first)
	}
}

func TestEveryKindIsUsedBeforeAnyRepeats(t *testing.T) {
	for seed := range uint64(100) {
		var kinds []Kind
		for _, f := range faultsOf(rounds(seed, len(Kinds))) {
			kinds = append(kinds, f.Kind)
		}
		if slices.Sort(kinds); !slices.Equal(kinds, slices.Sorted(slices.Values(Kinds))) {
			t.Fatalf("seed %d gave %v", seed, kinds)
		}
	}
}

func TestSchedulesHaveOnlySurvivableFaults(t *testing.T) {
	for seed := range uint64(1000) {
		for _, round := range rounds(seed, 20) {
			destroyed, targets := 0, map[int]bool{}
			for _, f := range round.Faults {
				if f.Kind.DestroysData() {
					destroyed++
				}
				if targets[f.Broker] || f.Other == f.Broker || min(f.Broker, f.Other) < 1 || max(f.Broker, f.Other) > 3 {
					t.Fatalf("seed %d: bad targets in %v", seed, round.Faults)
				}
				if !f.Kind.StopsBroker() && f.To-f.From <= max(LeaseTTL, MaxLag) {
					t.Fatalf("seed %d: %v would go unnoticed in %v", seed, f, f.To-f.From)
				}
				targets[f.Broker] = true
			}
			if destroyed > 1 {
				t.Fatalf("seed %d: %v destroys data on a majority", seed, round.Faults)
			}
		}
	}
}

func TestStepsHealEachFaultAfterItBegins(t *testing.T) {
	for _, round := range rounds(1, 100) {
		active, steps := map[Fault]bool{}, round.Steps()
		for i, step := range steps {
			if active[step.Fault] != step.Heal || (i > 0 && step.At < steps[i-1].At) {
				t.Fatalf("step %d is out of place in %v", i, steps)
			}
			active[step.Fault] = !step.Heal
		}
		if len(steps) != 2*len(round.Faults) {
			t.Fatalf("%v has the steps %v", round.Faults, steps)
		}
	}
}

func TestDenseSchedulesReachEveryBrokerAndKindWithBriefAndLongFaults(t *testing.T) {
	brokers, brief, long := map[int]bool{}, map[Kind]bool{}, map[Kind]bool{}
	for seed := range uint64(100) {
		for _, f := range faultsOf(Options{Seed: seed, Faults: 50, Brokers: 5, Kinds: SomeSimulatedKinds(seed), Dense: true}.Rounds()) {
			if brokers[f.Broker] = true; f.To-f.From > LeaseTTL {
				long[f.Kind] = true
			} else {
				brief[f.Kind] = true
			}
		}
	}
	if len(brokers) != 5 || len(brief) != len(SimulatedKinds) || len(long) != len(SimulatedKinds) {
		t.Errorf("brokers %v, brief faults %v, long faults %v", brokers, brief, long)
	}
}
