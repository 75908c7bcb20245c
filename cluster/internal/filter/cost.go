package filter

import (
	"runtime"
	"strings"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// One unit of cost is roughly the work of reading or writing one byte, which takes a few
// nanoseconds.
const (
	// The cost limit for one record is baseCostLimit, plus costLimitPerByte for each byte of
	// the record.
	baseCostLimit, costLimitPerByte = 4 << 20, 16

	nodeCost     = 16
	elementCost  = 16
	errorCost    = 64
	timeZoneCost = 16 << 10 // high because a time zone is loaded from a file

	// An evaluation whose cost exceeds expensiveCost must hold one of expensiveWorkSlots.
	expensiveCost = 256 << 10
)

// expensiveWorkSlots allows one compilation or expensive evaluation at a time for each
// processor. This keeps their memory use from growing with the number of requests.
var expensiveWorkSlots = make(chan struct{}, runtime.GOMAXPROCS(0))

// costMeter adds up the cost of evaluating the filter on one record.
type costMeter struct {
	fixedCost    int // the cost of visiting each node of the expression once
	spent, limit int
	holdsSlot    bool // whether the evaluation holds one of expensiveWorkSlots
}

func (m *costMeter) start(limit int) { m.spent, m.limit = m.fixedCost, limit }

// chargeOrAbort adds the cost of work that is about to be done. If that would exceed the limit, it
// stops the evaluation with the panic that cel-go uses for cancellation. An error value would
// not be enough, because operators such as || can ignore errors.
func (m *costMeter) chargeOrAbort(cost int) {
	if cost > m.limit-m.spent {
		panic(interpreter.EvalCancelledError{Cause: interpreter.CostLimitExceeded, Message: "the filter costs too much"})
	}
	if m.spent += cost; m.spent > expensiveCost && !m.holdsSlot {
		expensiveWorkSlots <- struct{}{}
		m.holdsSlot = true
	}
}

func (m *costMeter) stop() (spent int) {
	if m.holdsSlot {
		<-expensiveWorkSlots
		m.holdsSlot = false
	}
	return m.spent
}

// chargeForSize charges the cost of reading all of v, including nested values.
func (m *costMeter) chargeForSize(v ref.Val) {
	switch v := v.(type) {
	case types.Int, types.Double, types.Bool:
	case types.String, types.Bytes:
		m.chargeOrAbort(length(v))
	case *jsonObject:
		m.chargeOrAbort(len(v.text))
	case traits.Iterable:
		entries, isMap := v.(traits.Mapper)
		for it := v.Iterator(); it.HasNext() == types.True; {
			element := it.Next()
			m.chargeOrAbort(elementCost)
			m.chargeForSize(element)
			if isMap {
				m.chargeForSize(entries.Get(element))
			}
		}
	}
}

// length returns the number of bytes in a string or bytes value, or the number of elements in
// a list. It returns 0 for other values.
func length(v ref.Val) int {
	switch v := v.(type) {
	case types.String:
		return len(v)
	case types.Bytes:
		return len(v)
	case traits.Lister:
		n, _ := v.Size().(types.Int)
		return int(n)
	}
	return 0
}

// costFunc charges m for one call of a CEL function with the given arguments.
type costFunc func(m *costMeter, args []ref.Val)

func costFuncFor(function string) costFunc {
	switch function {
	case operators.Add:
		return chargeAdd
	case operators.Equals, operators.NotEquals:
		return chargeEquals
	case operators.In:
		return chargeIn
	case overloads.Size:
		return chargeSize
	case overloads.StartsWith, overloads.EndsWith:
		return func(m *costMeter, args []ref.Val) { m.chargeForSize(args[1]) }
	case "indexOf", "lastIndexOf":
		return chargeLinearPlus(func(args []ref.Val) int { return length(args[0]) * length(args[1]) / 4 })
	case "join":
		return chargeLinearPlus(func(args []ref.Val) int { return length(args[0]) * length(args[len(args)-1]) * (len(args) - 1) })
	case "replace":
		return chargeLinearPlus(func(args []ref.Val) int { return countSubstrings(args) * length(args[2]) })
	case "split":
		return chargeLinearPlus(func(args []ref.Val) int { return countSubstrings(args) * elementCost })
	}
	if strings.HasPrefix(function, "get") { // getHours and the other getters of a timestamp
		return chargeLinearPlus(func(args []ref.Val) int { return timeZoneCost * (len(args) - 1) })
	}
	return chargeLinear
}

// chargeLinear charges for reading each argument once.
func chargeLinear(m *costMeter, args []ref.Val) {
	for _, arg := range args {
		m.chargeForSize(arg)
	}
}

// chargeLinearPlus returns a costFunc that charges as chargeLinear does, plus the result of
// extra.
func chargeLinearPlus(extra func(args []ref.Val) int) costFunc {
	return func(m *costMeter, args []ref.Val) {
		chargeLinear(m, args)
		m.chargeOrAbort(extra(args))
	}
}

// countSubstrings returns how often the second argument occurs in the first. Both are strings.
func countSubstrings(args []ref.Val) int {
	text, _ := args[0].(types.String)
	part, _ := args[1].(types.String)
	return strings.Count(string(text), string(part))
}

// chargeAdd charges for the + operator. The map and filter macros append to a mutable list
// without copying it, so only the new elements are charged in that case.
func chargeAdd(m *costMeter, args []ref.Val) {
	switch args[0].(type) {
	case traits.MutableLister:
		m.chargeOrAbort(elementCost * length(args[1]))
	case traits.Lister:
		m.chargeOrAbort(elementCost * (length(args[0]) + length(args[1])))
	default:
		chargeLinear(m, args)
	}
}

// chargeEquals charges for == and !=. Values of different types cost nothing, because their
// contents are not read.
func chargeEquals(m *costMeter, args []ref.Val) {
	if args[0].Type() == args[1].Type() {
		chargeLinear(m, args)
	}
}

func chargeIn(m *costMeter, args []ref.Val) {
	if _, isMap := args[1].(traits.Mapper); isMap {
		args = args[:1]
	}
	chargeLinear(m, args)
}

func chargeSize(m *costMeter, args []ref.Val) {
	if text, ok := args[0].(types.String); ok { // size() must read a string to count its characters
		m.chargeOrAbort(len(text))
	}
}
