package filter

import (
	"cmp"
	"math"
	"math/big"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// comparisons maps each comparison operator to a function that gives the operator's result.
// The function's argument is the result of compareNumbers: -1, 0 or 1.
var comparisons = map[string]func(order int) bool{
	operators.Equals:        func(order int) bool { return order == 0 },
	operators.NotEquals:     func(order int) bool { return order != 0 },
	operators.Less:          func(order int) bool { return order < 0 },
	operators.LessEquals:    func(order int) bool { return order <= 0 },
	operators.Greater:       func(order int) bool { return order > 0 },
	operators.GreaterEquals: func(order int) bool { return order >= 0 },
}

var arithmetic = map[string]func(a, b float64) float64{
	operators.Add:      func(a, b float64) float64 { return a + b },
	operators.Subtract: func(a, b float64) float64 { return a - b },
	operators.Multiply: func(a, b float64) float64 { return a * b },
	operators.Divide:   func(a, b float64) float64 { return a / b },
	operators.Modulo:   math.Mod,
}

// withMixedNumbers makes the named operator accept numbers of different types, and calls
// fallback for all other arguments. Standard CEL rejects mixed numbers in arithmetic, and
// rounds an integer before it compares the integer with a decimal.
func withMixedNumbers(name string, fallback operation) operation {
	if holds := comparisons[name]; holds != nil {
		return func(args []ref.Val) ref.Val {
			if order, ok := compareNumbers(args[0], args[1]); ok {
				return types.Bool(holds(order))
			}
			return fallback(args)
		}
	}
	if calculate := arithmetic[name]; calculate != nil {
		return func(args []ref.Val) ref.Val {
			a, aOK := asFloat(args[0])
			b, bOK := asFloat(args[1])
			switch left, right := args[0].Type(), args[1].Type(); {
			case !aOK || !bOK:
			case left == types.DoubleType || right == types.DoubleType:
				return types.Double(calculate(a, b))
			case left != right: // an int and a uint; the conversion fails if the int is negative
				args[0], args[1] = args[0].ConvertToType(types.UintType), args[1].ConvertToType(types.UintType)
			}
			return fallback(args)
		}
	}
	if name == operators.In {
		return func(args []ref.Val) ref.Val {
			list, isList := args[1].(traits.Lister)
			if _, isNumber := asFloat(args[0]); isList && isNumber {
				return types.Bool(hasNumber(list, args[0]))
			}
			return fallback(args)
		}
	}
	return fallback
}

func hasNumber(list traits.Lister, n ref.Val) bool {
	for it := list.Iterator(); it.HasNext() == types.True; {
		if order, ok := compareNumbers(n, it.Next()); ok && order == 0 {
			return true
		}
	}
	return false
}

// compareNumbers compares two numbers without rounding, and returns -1, 0 or 1. ok is false if either
// value is NaN or not a number.
func compareNumbers(left, right ref.Val) (order int, ok bool) {
	a, aOK := asFloat(left)
	b, bOK := asFloat(right)
	switch {
	case !aOK || !bOK || math.IsNaN(a) || math.IsNaN(b):
		return 0, false
	case a != b || math.Abs(a) < 1<<53:
		// Rounding to float64 never reverses an order, and is exact below 2^53.
		return cmp.Compare(a, b), true
	}
	return toBigFloat(left).Cmp(toBigFloat(right)), true
}

func asFloat(v ref.Val) (float64, bool) {
	switch n := v.(type) {
	case types.Int:
		return float64(n), true
	case types.Uint:
		return float64(n), true
	case types.Double:
		return float64(n), true
	}
	return 0, false
}

func toBigFloat(number ref.Val) *big.Float {
	switch n := number.(type) {
	case types.Int:
		return new(big.Float).SetInt64(int64(n))
	case types.Uint:
		return new(big.Float).SetUint64(uint64(n))
	}
	f, _ := asFloat(number)
	return big.NewFloat(f)
}
