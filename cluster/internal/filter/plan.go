package filter

import (
	"fmt"
	"regexp"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// maxPatternSize limits the total size of a filter's regular expressions, counted in compiled
// instructions.
const maxPatternSize = 2000

type (
	node      = interpreter.InterpretableV2
	operation func(args []ref.Val) ref.Val
)

// meteringPlanner replaces cel-go's function calls and loop conditions with nodes that charge their
// cost to a costMeter.
type meteringPlanner struct {
	language *celEnvironment
	tree     *cel.Ast
	meter    *costMeter
	// iterationCosts holds the cost of one iteration of each loop, by the id of the loop's
	// condition.
	iterationCosts map[int64]int
	patternSize    int
}

func newPlanner(l *celEnvironment, tree *cel.Ast, m *costMeter) *meteringPlanner {
	p := &meteringPlanner{language: l, tree: tree, meter: m, iterationCosts: map[int64]int{}}
	ast.PostOrderVisit(tree.NativeRep().Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		m.fixedCost += nodeCost
		if e.Kind() == ast.ComprehensionKind {
			loop := e.AsComprehension()
			ast.PostOrderVisit(loop.LoopStep(), ast.NewExprVisitor(func(ast.Expr) { p.iterationCosts[loop.LoopCondition().ID()] += nodeCost }))
		}
	}))
	return p
}

func (p *meteringPlanner) addMetering(planned node) (node, error) {
	if cost, ok := p.iterationCosts[planned.ID()]; ok {
		return &meteredLoopCondition{planned, p.meter, cost}, nil
	}
	original, ok := planned.(interpreter.InterpretableCall)
	if !ok {
		return planned, nil
	}
	name, args := original.Function(), original.Args()
	c := &meteredCall{id: planned.ID(), meter: p.meter, args: args, values: make([]ref.Val, len(args)), charge: costFuncFor(name)}
	if name == overloads.Matches {
		return c, p.planRegexpMatch(c)
	}
	if c.run = withMixedNumbers(name, standardFunction(name, p.language.implementations[name])); name == operators.Add {
		c.run = withCopyingListConcat(c.run)
	}
	return c, nil
}

// planRegexpMatch prepares a call of matches(). It compiles the regular expression once, and makes
// the cost of each call proportional to the expression's size.
func (p *meteringPlanner) planRegexpMatch(c *meteredCall) error {
	refuse := func(message string) error {
		place := p.tree.NativeRep().SourceInfo().GetStartLocation(c.args[1].ID())
		return errInvalidFilterAt(p.tree.Source().Content(), place.Line(), place.Column(), message)
	}
	literal, ok := c.args[1].(interpreter.InterpretableConst)
	if !ok {
		return refuse("the pattern of matches must be a string in quotes")
	}
	text, _ := literal.Value().(types.String) // the type check guarantees a string
	size, err := types.RegexProgramSize(string(text))
	if err != nil {
		return refuse(err.Error())
	}
	if p.patternSize += size; p.patternSize > maxPatternSize {
		return refuse(fmt.Sprintf("the patterns compile to %d instructions, and the limit is %d", p.patternSize, maxPatternSize))
	}
	pattern, err := regexp.Compile(string(text))
	if err != nil {
		return refuse(err.Error())
	}
	c.charge = func(m *costMeter, args []ref.Val) { m.chargeOrAbort(length(args[0]) * (1 + size/4)) }
	c.run = func(args []ref.Val) ref.Val {
		if subject, ok := args[0].(types.String); ok {
			return types.Bool(pattern.MatchString(string(subject)))
		}
		return types.NoSuchOverloadErr()
	}
	return nil
}

// standardFunction returns the standard CEL implementation of the named function.
func standardFunction(name string, f *functions.Overload) operation {
	if name == operators.Equals || name == operators.NotEquals {
		return func(args []ref.Val) ref.Val {
			return types.Bool((types.Equal(args[0], args[1]) == types.True) == (name == operators.Equals))
		}
	}
	if name == "lowerAscii" {
		return lowerASCII
	}
	return func(args []ref.Val) ref.Val {
		switch {
		case f == nil || f.OperandTrait != 0 && !args[0].Type().HasTrait(f.OperandTrait):
		case len(args) == 1 && f.Unary != nil:
			return f.Unary(args[0])
		case len(args) == 2 && f.Binary != nil:
			return f.Binary(args[0], args[1])
		case f.Function != nil:
			return f.Function(args...)
		}
		return types.NoSuchOverloadErr()
	}
}

// withCopyingListConcat makes the + operator copy two lists into a new one. cel-go only links the
// lists, so after many additions every access to an element would follow a long chain.
func withCopyingListConcat(add operation) operation {
	return func(args []ref.Val) ref.Val {
		sum := add(args)
		list, isList := sum.(traits.Lister)
		if _, growing := sum.(traits.MutableLister); !isList || growing {
			return sum
		}
		elements := make([]ref.Val, 0, length(list))
		for it := list.Iterator(); it.HasNext() == types.True; {
			elements = append(elements, it.Next())
		}
		return types.NewRefValList(types.DefaultTypeAdapter, elements)
	}
}

// lowerASCII implements lowerAscii(), which takes most of the time in a case-insensitive
// search. It works on bytes, which is faster than cel-go's conversion to runes.
func lowerASCII(args []ref.Val) ref.Val {
	text, ok := args[0].(types.String)
	if !ok {
		return types.NoSuchOverloadErr()
	}
	lower := []byte(text)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return types.String(lower)
}

// meteredCall is a function call that evaluates its arguments, charges its cost, and only then
// runs the function.
type meteredCall struct {
	id     int64
	meter  *costMeter
	args   []node
	values []ref.Val // the values of args, valid during Exec
	charge costFunc
	run    operation
}

func (c *meteredCall) ID() int64 { return c.id }

func (c *meteredCall) Eval(vars cel.Activation) ref.Val {
	return interpreter.EvalActivation(vars, c.Exec)
}

func (c *meteredCall) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	defer clear(c.values)
	for i, arg := range c.args {
		if c.values[i] = arg.Exec(frame); types.IsError(c.values[i]) {
			c.meter.chargeOrAbort(errorCost)
			return c.values[i]
		}
	}
	c.charge(c.meter, c.values)
	return c.run(c.values)
}

// meteredLoopCondition is a loop condition that charges for each iteration before it runs.
type meteredLoopCondition struct {
	node
	meter *costMeter
	cost  int
}

func (t *meteredLoopCondition) Eval(vars cel.Activation) ref.Val {
	return interpreter.EvalActivation(vars, t.Exec)
}

func (t *meteredLoopCondition) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	t.meter.chargeOrAbort(t.cost)
	return t.node.Exec(frame)
}
