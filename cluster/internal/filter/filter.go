// Package filter selects records with a CEL expression.
//
// cel-go parses, checks and plans the expression. This package supplies the variables, and
// decodes only the parts of a record that the expression reads.
//
// It also replaces cel-go's function calls with its own, for two reasons. First, the same JSON
// field can be an integer in one record and a decimal in the next, so operators must accept
// mixed numbers. Second, the cost of a call must be checked before the call runs, and cel-go
// counts the cost only afterwards.
package filter

import (
	"bytes"
	"errors"
	"strings"
	_ "time/tzdata" // An expression may name a time zone, and the container image has no zone files.

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/millrace-mq/millrace/store"
)

// Filter is a compiled expression. It is not safe for concurrent use.
type Filter struct {
	program   cel.Program
	variables recordVariables
	meter     costMeter
	errors    int
	// usesOffset says whether the expression names the variable offset.
	usesOffset bool
}

// Match reports whether the expression is true for r. It also returns the cost of the
// evaluation, in units of roughly one byte read. An evaluation that fails does not match, and
// is counted in Errors. Match keeps no reference to r.
func (f *Filter) Match(partition int, r *store.Record) (matches bool, cost int) {
	matches, cost, err := f.evaluate(partition, r)
	if err != nil {
		f.errors++
	}
	return matches, cost
}

var errNotBoolean = errors.New("its result is neither true nor false")

// evaluate runs the expression on r, and returns its result and its cost.
func (f *Filter) evaluate(partition int, r *store.Record) (matches bool, cost int, err error) {
	f.variables = recordVariables{Record: r, partition: partition, meter: &f.meter}
	f.meter.start(baseCostLimit + costLimitPerByte*(len(r.Key)+len(r.Value)+len(r.Headers)))
	result, _, err := f.program.Eval(&f.variables)
	f.variables = recordVariables{}
	outcome, ok := result.(types.Bool)
	if !ok && err == nil {
		err = errNotBoolean
	}
	return bool(outcome), f.meter.stop(), err
}

// Errors returns the number of records on which the expression has failed.
func (f *Filter) Errors() int { return f.errors }

// recordVariables supplies one record's CEL variables, and decodes each on first use. It implements
// cel.Activation.
type recordVariables struct {
	*store.Record
	partition int
	meter     *costMeter

	value, text, key, headers ref.Val
}

// Parent implements cel.Activation.
func (*recordVariables) Parent() cel.Activation { return nil }

// ResolveName implements cel.Activation.
func (r *recordVariables) ResolveName(name string) (any, bool) {
	switch name {
	case "value":
		return r.decodeOnce(&r.value, (*recordVariables).decodeValue), true
	case "text":
		return r.decodeOnce(&r.text, (*recordVariables).decodeText), true
	case "key":
		return r.decodeOnce(&r.key, (*recordVariables).decodeKey), true
	case "headers":
		return r.decodeOnce(&r.headers, (*recordVariables).decodeHeaders), true
	case "deleted":
		return types.Bool(r.Deleted), true
	case "timestamp":
		return types.Int(r.Timestamp), true
	case "deliver_at":
		return types.Int(r.DeliverAt), true
	case "partition":
		return types.Int(r.partition), true
	case "offset":
		return types.Int(r.Offset), true
	}
	return nil, false
}

func (r *recordVariables) decodeOnce(variable *ref.Val, decode func(*recordVariables) ref.Val) ref.Val {
	if *variable == nil {
		*variable = decode(r)
	}
	return *variable
}

func (r *recordVariables) decodeValue() ref.Val {
	if r.Binary {
		return types.Bytes(bytes.Clone(r.Value))
	}
	return jsonToCEL(r.Value, r.meter)
}

func (r *recordVariables) decodeText() ref.Val {
	r.meter.chargeOrAbort(len(r.Value))
	if r.Binary {
		return types.String(strings.ToValidUTF8(string(r.Value), "\uFFFD"))
	}
	return types.String(r.Value)
}

func (r *recordVariables) decodeKey() ref.Val {
	switch r.KeyKind {
	case store.TextKey:
		return types.String(r.Key)
	case store.BinaryKey:
		return types.Bytes(bytes.Clone(r.Key))
	}
	return types.NullValue
}

var noHeaders = []byte("{}")

func (r *recordVariables) decodeHeaders() ref.Val {
	if len(r.Headers) == 0 {
		return jsonToCEL(noHeaders, r.meter)
	}
	return jsonToCEL(r.Headers, r.meter)
}
