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

// maxPatternSize bounds a filter's regular expressions together, in instructions.
const maxPatternSize = 2000

type (
	node      = interpreter.InterpretableV2
	operation func(args []ref.Val) ref.Val
)

// planner puts metered nodes in the place of cel-go's calls and loop conditions.
type planner struct {
	language *language
	tree     *cel.Ast
	meter    *meter
	// turnCosts are the prices of one turn of each loop, by its condition's id.
	turnCosts   map[int64]int
	patternSize int
}

func newPlanner(l *language, tree *cel.Ast, m *meter) *planner {
	p := &planner{language: l, tree: tree, meter: m, turnCosts: map[int64]int{}}
	ast.PostOrderVisit(tree.NativeRep().Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		m.fixedCost += nodeCost
		if e.Kind() == ast.ComprehensionKind {
			loop := e.AsComprehension()
			ast.PostOrderVisit(loop.LoopStep(), ast.NewExprVisitor(func(ast.Expr) { p.turnCosts[loop.LoopCondition().ID()] += nodeCost }))
		}
	}))
	return p
}

func (p *planner) decorate(planned node) (node, error) {
	if cost, ok := p.turnCosts[planned.ID()]; ok {
		return &turn{planned, p.meter, cost}, nil
	}
	original, ok := planned.(interpreter.InterpretableCall)
	if !ok {
		return planned, nil
	}
	name, args := original.Function(), original.Args()
	c := &call{id: planned.ID(), meter: p.meter, args: args, values: make([]ref.Val, len(args)), price: priceOf(name)}
	if name == overloads.Matches {
		return c, p.planMatch(c)
	}
	if c.run = withNumbers(name, standard(name, p.language.implementations[name])); name == operators.Add {
		c.run = withFlatLists(c.run)
	}
	return c, nil
}

// planMatch compiles a regular expression once, and prices it by its size.
func (p *planner) planMatch(c *call) error {
	refuse := func(message string) error {
		place := p.tree.NativeRep().SourceInfo().GetStartLocation(c.args[1].ID())
		return refuseAt(p.tree.Source().Content(), place.Line(), place.Column(), message)
	}
	literal, ok := c.args[1].(interpreter.InterpretableConst)
	if !ok {
		return refuse("the pattern of matches must be a string in quotes")
	}
	text, _ := literal.Value().(types.String) // the type check has seen to that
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
	c.price = func(m *meter, args []ref.Val) { m.charge(length(args[0]) * (1 + size/4)) }
	c.run = func(args []ref.Val) ref.Val {
		if subject, ok := args[0].(types.String); ok {
			return types.Bool(pattern.MatchString(string(subject)))
		}
		return types.NoSuchOverloadErr()
	}
	return nil
}

// standard returns a function as CEL defines it.
func standard(name string, f *functions.Overload) operation {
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

// withFlatLists has + copy its lists. cel-go links them, so that each later use
// of an element would cost as much as the chain is long.
func withFlatLists(add operation) operation {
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

// lowerASCII is what a search in any case spends its time on. It works on
// bytes, where cel-go's makes a copy of four bytes a character.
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

// call evaluates a function's arguments, pays for it, and only then runs it.
type call struct {
	id     int64
	meter  *meter
	args   []node
	values []ref.Val // of args, during Exec
	price  price
	run    operation
}

func (c *call) ID() int64 { return c.id }

func (c *call) Eval(vars cel.Activation) ref.Val { return interpreter.EvalActivation(vars, c.Exec) }

func (c *call) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	defer clear(c.values)
	for i, arg := range c.args {
		if c.values[i] = arg.Exec(frame); types.IsError(c.values[i]) {
			c.meter.charge(errorCost)
			return c.values[i]
		}
	}
	c.price(c.meter, c.values)
	return c.run(c.values)
}

// turn is a loop's condition, which pays for the turn that follows.
type turn struct {
	node
	meter *meter
	cost  int
}

func (t *turn) Eval(vars cel.Activation) ref.Val { return interpreter.EvalActivation(vars, t.Exec) }

func (t *turn) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	t.meter.charge(t.cost)
	return t.node.Exec(frame)
}
