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

// comparisons tell whether an operator holds of numbers in an order of -1, 0 or 1.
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

// withNumbers extends an operator to numbers of different types. CEL refuses
// them in arithmetic, and rounds an integer to compare it with a decimal.
func withNumbers(name string, otherwise operation) operation {
	if holds := comparisons[name]; holds != nil {
		return func(args []ref.Val) ref.Val {
			if order, ok := compare(args[0], args[1]); ok {
				return types.Bool(holds(order))
			}
			return otherwise(args)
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
			case left != right: // an error unless the signed one is positive
				args[0], args[1] = args[0].ConvertToType(types.UintType), args[1].ConvertToType(types.UintType)
			}
			return otherwise(args)
		}
	}
	if name == operators.In {
		return func(args []ref.Val) ref.Val {
			list, isList := args[1].(traits.Lister)
			if _, isNumber := asFloat(args[0]); isList && isNumber {
				return types.Bool(hasNumber(list, args[0]))
			}
			return otherwise(args)
		}
	}
	return otherwise
}

func hasNumber(list traits.Lister, n ref.Val) bool {
	for it := list.Iterator(); it.HasNext() == types.True; {
		if order, ok := compare(n, it.Next()); ok && order == 0 {
			return true
		}
	}
	return false
}

// compare orders two numbers exactly. It fails on anything else, NaN included.
func compare(left, right ref.Val) (order int, ok bool) {
	a, aOK := asFloat(left)
	b, bOK := asFloat(right)
	switch {
	case !aOK || !bOK || math.IsNaN(a) || math.IsNaN(b):
		return 0, false
	case a != b || math.Abs(a) < 1<<53: // rounding keeps an order, and spares small integers
		return cmp.Compare(a, b), true
	}
	return exactly(left).Cmp(exactly(right)), true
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

func exactly(number ref.Val) *big.Float {
	switch n := number.(type) {
	case types.Int:
		return new(big.Float).SetInt64(int64(n))
	case types.Uint:
		return new(big.Float).SetUint64(uint64(n))
	}
	f, _ := asFloat(number)
	return big.NewFloat(f)
}
