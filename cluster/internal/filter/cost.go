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

// Costs are in units of about a byte read or made, which is a few nanoseconds.
const (
	// One record may cost baseAllowance, and allowancePerByte for each of its bytes.
	baseAllowance, allowancePerByte = 4 << 20, 16

	nodeCost     = 16
	elementCost  = 16
	errorCost    = 64
	timeZoneCost = 16 << 10 // its rules are read from a file

	// heavyCost is where an evaluation needs a place in heavyWork.
	heavyCost = 256 << 10
)

// heavyWork admits one compilation or costly evaluation for each processor, so
// the memory that they hold does not grow with the number of requests.
var heavyWork = make(chan struct{}, runtime.GOMAXPROCS(0))

// meter counts what the evaluation of one record costs.
type meter struct {
	fixedCost        int // of going through the expression once
	spent, allowance int
	heavy            bool // it has a place in heavyWork
}

func (m *meter) start(allowance int) { m.spent, m.allowance = m.fixedCost, allowance }

// charge comes before the work. Beyond the allowance it ends the evaluation, in
// the way that cel-go provides, which no operator can absorb.
func (m *meter) charge(cost int) {
	if cost > m.allowance-m.spent {
		panic(interpreter.EvalCancelledError{Cause: interpreter.CostLimitExceeded, Message: "the filter costs too much"})
	}
	if m.spent += cost; m.spent > heavyCost && !m.heavy {
		heavyWork <- struct{}{}
		m.heavy = true
	}
}

func (m *meter) stop() (spent int) {
	if m.heavy {
		<-heavyWork
		m.heavy = false
	}
	return m.spent
}

// weigh charges for going through all of v.
func (m *meter) weigh(v ref.Val) {
	switch v := v.(type) {
	case types.Int, types.Double, types.Bool:
	case types.String, types.Bytes:
		m.charge(length(v))
	case *object:
		m.charge(len(v.text))
	case traits.Iterable:
		entries, isMap := v.(traits.Mapper)
		for it := v.Iterator(); it.HasNext() == types.True; {
			element := it.Next()
			m.charge(elementCost)
			m.weigh(element)
			if isMap {
				m.weigh(entries.Get(element))
			}
		}
	}
}

// length is the size of a string or of bytes, in bytes, and of a list, in elements.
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

// price charges for a call with these arguments.
type price func(m *meter, args []ref.Val)

func priceOf(function string) price {
	switch function {
	case operators.Add:
		return priceAdd
	case operators.Equals, operators.NotEquals:
		return priceEquals
	case operators.In:
		return priceIn
	case overloads.Size:
		return priceSize
	case overloads.StartsWith, overloads.EndsWith:
		return func(m *meter, args []ref.Val) { m.weigh(args[1]) }
	case "indexOf", "lastIndexOf":
		return linearPlus(func(args []ref.Val) int { return length(args[0]) * length(args[1]) / 4 })
	case "join":
		return linearPlus(func(args []ref.Val) int { return length(args[0]) * length(args[len(args)-1]) * (len(args) - 1) })
	case "replace":
		return linearPlus(func(args []ref.Val) int { return occurrences(args) * length(args[2]) })
	case "split":
		return linearPlus(func(args []ref.Val) int { return occurrences(args) * elementCost })
	}
	if strings.HasPrefix(function, "get") { // getHours and its like
		return linearPlus(func(args []ref.Val) int { return timeZoneCost * (len(args) - 1) })
	}
	return linear
}

func linear(m *meter, args []ref.Val) {
	for _, arg := range args {
		m.weigh(arg)
	}
}

func linearPlus(extra func(args []ref.Val) int) price {
	return func(m *meter, args []ref.Val) {
		linear(m, args)
		m.charge(extra(args))
	}
}

// occurrences counts the second argument in the first.
func occurrences(args []ref.Val) int {
	text, _ := args[0].(types.String)
	part, _ := args[1].(types.String)
	return strings.Count(string(text), string(part))
}

// priceAdd spares a list on the left that map and filter extend in place.
func priceAdd(m *meter, args []ref.Val) {
	switch args[0].(type) {
	case traits.MutableLister:
		m.charge(elementCost * length(args[1]))
	case traits.Lister:
		m.charge(elementCost * (length(args[0]) + length(args[1])))
	default:
		linear(m, args)
	}
}

// priceEquals spares values of different types, which differ at a glance.
func priceEquals(m *meter, args []ref.Val) {
	if args[0].Type() == args[1].Type() {
		linear(m, args)
	}
}

func priceIn(m *meter, args []ref.Val) {
	if _, isMap := args[1].(traits.Mapper); isMap {
		args = args[:1]
	}
	linear(m, args)
}

func priceSize(m *meter, args []ref.Val) {
	if text, ok := args[0].(types.String); ok { // its characters are counted
		m.charge(len(text))
	}
}
