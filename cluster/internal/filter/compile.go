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

// language is what an expression may use.
type language struct {
	*cel.Env
	// implementations, by function name, pick an overload by their arguments.
	implementations map[string]*functions.Overload
}

// loadLanguage waits for the first filter, so a broker without any pays nothing.
var loadLanguage = sync.OnceValues(func() (*language, error) {
	env, err := cel.NewEnv(
		cel.Variable("value", cel.DynType),
		cel.Variable("text", cel.StringType),
		cel.Variable("key", cel.DynType),
		cel.Variable("headers", cel.MapType(cel.StringType, cel.StringType)),
		cel.Variable("timestamp", cel.IntType),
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
	l := &language{env, map[string]*functions.Overload{}}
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

// Compile returns the filter, or an apierr.InvalidFilter that shows the spot.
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
	heavyWork <- struct{}{}
	defer func() { <-heavyWork }()

	tree, issues := l.Parse(expression)
	if issues.Err() == nil {
		loosen(tree.NativeRep())
		tree, issues = l.Check(tree)
	}
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, refuseAt(expression, first.Location.Line(), first.Location.Column(), explain(first.Message))
	}
	if kind := tree.OutputType().Kind(); kind != types.BoolKind && kind != types.DynKind {
		return nil, apierr.New(apierr.InvalidFilter, "the filter must be true or false, as value.amount > 100 is, but this one is of type %.80s", tree.OutputType())
	}
	f := new(Filter)
	p := newPlanner(l, tree, &f.meter)
	if f.program, err = l.Program(tree, cel.CustomDecoratorV2(p.decorate)); err != nil && !apierr.Is(err, apierr.InvalidFilter) {
		err = apierr.New(apierr.InvalidFilter, "the filter cannot be run: %.200v", err)
	}
	return f, err
}

// loosen wraps parts of an expression in dyn(). Decimals and unsigned numbers
// then pass the type check beside integers. Computed keys of maps and the ranges
// of macros, as arguments of a call, are then paid for before cel-go hashes or measures them.
func loosen(tree *ast.AST) {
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

// refuseAt quotes the expression around a line, from 1, and a column, from 0.
func refuseAt(expression string, line, column int, message string) error {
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
