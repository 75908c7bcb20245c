package schedule

import (
	"slices"
	"testing"
)

func faultsOf(rounds []Round) (faults []Fault) {
	for _, round := range rounds {
		faults = append(faults, round.Faults...)
	}
	return faults
}

func TestTheSeedAloneDecidesTheSchedule(t *testing.T) {
	first := faultsOf(GenerateRounds(7, 12, Kinds))
	if again := faultsOf(GenerateRounds(7, 12, Kinds)); !slices.Equal(first, again) {
		t.Errorf("one seed gave %v and %v", first, again)
	}
	if other := faultsOf(GenerateRounds(8, 12, Kinds)); slices.Equal(first, other) {
		t.Errorf("two seeds gave %v", first)
	}
}

func TestEveryKindIsUsedBeforeAnyRepeats(t *testing.T) {
	for seed := range uint64(100) {
		var kinds []Kind
		for _, f := range faultsOf(GenerateRounds(seed, len(Kinds), Kinds)) {
			kinds = append(kinds, f.Kind)
		}
		if slices.Sort(kinds); !slices.Equal(kinds, slices.Sorted(slices.Values(Kinds))) {
			t.Fatalf("seed %d gave %v", seed, kinds)
		}
	}
}

func TestSchedulesHaveOnlySurvivableFaults(t *testing.T) {
	for seed := range uint64(1000) {
		for _, round := range GenerateRounds(seed, 20, Kinds) {
			destroyed, targets := 0, map[int]bool{}
			for _, f := range round.Faults {
				if f.Kind.DestroysData() {
					destroyed++
				}
				if targets[f.Broker] || f.Other == f.Broker || min(f.Broker, f.Other) < 1 || max(f.Broker, f.Other) > Members {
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
	for _, round := range GenerateRounds(1, 100, Kinds) {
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
