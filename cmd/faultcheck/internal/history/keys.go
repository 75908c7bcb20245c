package history

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/anishathalye/porcupine"
)

// KeyOperation is a read or a write of one key of the run's compacted topic. Every write has a value of its
// own, and "" stands for no value.
type KeyOperation struct {
	Call
	Key string
	// Value is what was read, or what was to be written. A deletion writes "".
	Value string
	// If is the value that a conditional write requires, and nil for any other operation.
	If     *string `json:",omitempty"`
	Result KeyResult
}

// KeyResult is what a client knows about a KeyOperation.
type KeyResult string

// A KeyUnknown write may take effect at any time after it was sent, or never. A KeyRefused write failed its
// condition.
const (
	KeyRead    KeyResult = "read"
	KeyWritten KeyResult = "written"
	KeyRefused KeyResult = "refused"
	KeyUnknown KeyResult = "unknown"
)

// register is the sequential model of one key. Its state is the key's value.
var register = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (possible bool, next any) {
		op := input.(KeyOperation)
		conditionHolds := op.If == nil || *op.If == state
		switch {
		case op.Result == KeyRead:
			return op.Value == state, state
		case op.Result == KeyRefused:
			return !conditionHolds, state
		case conditionHolds:
			return true, op.Value
		}
		return op.Result == KeyUnknown, state
	},
}

// isLinearizable reports whether each of a key's operations can be given a moment within its call, so that
// in that order they behave like one register.
func isLinearizable(ops []KeyOperation) bool {
	timed := make([]porcupine.Operation, len(ops))
	for i, op := range ops {
		timed[i] = porcupine.Operation{Input: op, Call: int64(op.Sent), Return: int64(op.Done)}
		if op.Result == KeyUnknown { // A write that never took effect can be placed after all others.
			timed[i].Return = math.MaxInt64
		}
	}
	return porcupine.CheckOperations(register, timed)
}

// checkKeys checks that the operations on each key are linearizable. It names the operation at whose end
// that is first not so.
func (ch *checker) checkKeys() {
	byKey := map[string][]KeyOperation{}
	for _, op := range ch.Keys {
		byKey[op.Key] = append(byKey[op.Key], op)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if ops := byKey[key]; !isLinearizable(ops) {
			last := firstImpossibleOperation(ops)
			ch.addAnomaly(NotLinearizable, "no order of the calls on %s explains this one: %s", key, last)
		}
	}
}

// firstImpossibleOperation takes operations in the order in which they ended, and which are not linearizable.
func firstImpossibleOperation(ops []KeyOperation) KeyOperation {
	for i, last := range ops {
		// What had not ended yet may or may not have taken effect.
		sofar := slices.Clone(ops[:i+1])
		for _, later := range ops[i+1:] {
			if later.Sent <= last.Done && (later.Result == KeyWritten || later.Result == KeyUnknown) {
				later.Result = KeyUnknown
				sofar = append(sofar, later)
			}
		}
		if !isLinearizable(sofar) {
			return last
		}
	}
	return ops[len(ops)-1]
}

func (op KeyOperation) String() string { return fmt.Sprintf("%s: %s", op.Call, op.describe()) }

func (op KeyOperation) describe() string {
	if op.If != nil {
		return fmt.Sprintf("%s %q in %s, if it held %q", op.Result, op.Value, op.Key, *op.If)
	}
	return fmt.Sprintf("%s %q in %s", op.Result, op.Value, op.Key)
}

// findBefore adds the last operations on a key up to the given one.
func (f *eventFinder) findBefore(last KeyOperation, all []KeyOperation) {
	ops := filter(all, func(op KeyOperation) bool { return op.Key == last.Key && op.Sent <= last.Done })
	for _, op := range ops[max(0, len(ops)-maxEvents):] {
		f.add(op.Call, "%s", op.describe())
	}
}
