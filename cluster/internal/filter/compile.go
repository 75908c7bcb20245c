package filter

import (
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	maxExpressionBytes = 4096
	maxNesting         = 64
	// stringsVersion is fixed so that a newer cel-go does not change the language.
	stringsVersion = 4
)

// celEnvironment holds the variables and functions that an expression may use.
type celEnvironment struct {
	*cel.Env
	// implementations maps a function's name to the implementation that selects the right
	// overload from the types of its arguments.
	implementations map[string]*functions.Overload
}

// loadLanguage builds the CEL environment on first use, so a broker that never runs a filter
// spends no time or memory on it.
var loadLanguage = sync.OnceValues(func() (*celEnvironment, error) {
	env, err := cel.NewEnv(
		cel.Variable("value", cel.DynType),
		cel.Variable("text", cel.StringType),
		cel.Variable("key", cel.DynType),
		cel.Variable("deleted", cel.BoolType),
		cel.Variable("headers", cel.MapType(cel.StringType, cel.StringType)),
		cel.Variable("timestamp", cel.IntType),
		cel.Variable("deliver_at", cel.IntType),
		cel.Variable("partition", cel.IntType),
		cel.Variable("offset", cel.IntType),
		ext.Strings(ext.StringsVersion(stringsVersion)),
		cel.CrossTypeNumericComparisons(true),
		cel.ParserRecursionLimit(maxNesting),
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
	)
	if err != nil {
		return nil, err
	}
	l := &celEnvironment{env, map[string]*functions.Overload{}}
	for name, function := range env.Functions() {
		bindings, err := function.Bindings()
		if err != nil {
			return nil, err
		}
		for _, binding := range bindings {
			if binding.Operator == name {
				l.implementations[name] = binding
			}
		}
	}
	return l, nil
})

// Compile compiles an expression. An invalid expression gives an apierr.InvalidFilter error
// that shows the position of the mistake.
func Compile(expression string) (*Filter, error) {
	switch {
	case len(expression) > maxExpressionBytes:
		return nil, apierr.New(apierr.InvalidFilter, "the filter has %d bytes, and the limit is %d", len(expression), maxExpressionBytes)
	case !utf8.ValidString(expression):
		return nil, apierr.New(apierr.InvalidFilter, "the filter is not valid UTF-8")
	case strings.TrimSpace(expression) == "":
		return nil, apierr.New(apierr.InvalidFilter, "the filter is empty; give a condition such as value.amount > 100, or leave it out")
	}
	l, err := loadLanguage()
	if err != nil {
		return nil, err
	}
	expensiveWorkSlots <- struct{}{}
	defer func() { <-expensiveWorkSlots }()

	tree, issues := l.Parse(expression)
	if issues.Err() == nil {
		wrapInDyn(tree.NativeRep())
		tree, issues = l.Check(tree)
	}
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, errInvalidFilterAt(expression, first.Location.Line(), first.Location.Column(), clarifyError(first.Message))
	}
	if kind := tree.OutputType().Kind(); kind != types.BoolKind && kind != types.DynKind {
		return nil, apierr.New(apierr.InvalidFilter, "the filter must be true or false, as value.amount > 100 is, but this one is of type %.80s", tree.OutputType())
	}
	f := new(Filter)
	for _, reference := range tree.NativeRep().ReferenceMap() {
		f.usesOffset = f.usesOffset || reference.Name == "offset"
	}
	p := newPlanner(l, tree, &f.meter)
	if f.program, err = l.Program(tree, cel.CustomDecoratorV2(p.addMetering)); err != nil && !apierr.Is(err, apierr.InvalidFilter) {
		err = apierr.New(apierr.InvalidFilter, "the filter cannot be run: %.200v", err)
	}
	return f, err
}

// wrapInDyn wraps parts of an expression in calls of dyn(), for two reasons. Wrapped decimals
// and unsigned numbers pass the type check when they are mixed with integers. Wrapped map keys
// and macro ranges become arguments of a call, so their cost is charged before cel-go hashes
// or measures them.
func wrapInDyn(tree *ast.AST) {
	factory, id := ast.NewExprFactory(), ast.MaxID(tree)
	wrap := func(e ast.Expr) {
		id++
		inner := factory.NewUnspecifiedExpr(id)
		inner.SetKindCase(e)
		if place, ok := tree.SourceInfo().GetOffsetRange(e.ID()); ok {
			tree.SourceInfo().SetOffsetRange(id, place)
		}
		e.SetKindCase(factory.NewCall(e.ID(), overloads.TypeConvertDyn, inner))
	}
	wrapKey := func(e ast.Expr) {
		if e.Kind() != ast.LiteralKind {
			wrap(e)
		}
	}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		switch e.Kind() {
		case ast.LiteralKind:
			if t := e.AsLiteral().Type(); t == types.DoubleType || t == types.UintType {
				wrap(e)
			}
		case ast.CallKind:
			switch call := e.AsCall(); call.FunctionName() {
			case overloads.TypeConvertDouble, overloads.TypeConvertUint:
				wrap(e)
			case operators.Index:
				wrapKey(call.Args()[1])
			}
		case ast.ComprehensionKind:
			if over := e.AsComprehension().IterRange(); over.Kind() != ast.ListKind {
				wrap(over)
			}
		case ast.MapKind:
			for _, entry := range e.AsMap().Entries() {
				wrapKey(entry.AsMapEntry().Key())
			}
		}
	}))
}

// errInvalidFilterAt returns an InvalidFilter error that quotes the expression and marks a position
// with "^". Lines count from 1 and columns from 0.
func errInvalidFilterAt(expression string, line, column int, message string) error {
	const margin = 40
	lines := strings.Split(expression, "\n")
	if line < 1 || line > len(lines) {
		return apierr.New(apierr.InvalidFilter, "in the filter: %.300s", message)
	}
	text := []rune(strings.NewReplacer("\t", " ", "\r", " ").Replace(lines[line-1]))
	column = min(max(column, 0), len(text))
	place := fmt.Sprintf("column %d", column+1)
	if len(lines) > 1 {
		place = fmt.Sprintf("line %d, %s", line, place)
	}
	from, to := max(column-margin, 0), min(column+margin, len(text))
	return apierr.New(apierr.InvalidFilter, "at %s of the filter: %.300s\n%s\n%*s", place, message, string(text[from:to]), column-from+1, "^")
}
