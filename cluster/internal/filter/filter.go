// Package filter picks records by a CEL expression.
//
// cel-go parses, checks and plans the expression. This package supplies the
// variables, which are decoded only as far as they are looked into, and makes
// the function calls itself, for two reasons: a JSON number is an integer in
// one record and a decimal in the next, and a call has to be paid for before it
// runs, whereas cel-go counts its cost once it has taken the time and memory.
package filter

import (
	"bytes"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/millrace-mq/millrace/store"
)

// Filter is a compiled expression. It is not safe for concurrent use.
type Filter struct {
	program cel.Program
	record  record
	meter   meter
	errors  int
}

// Match reports whether the expression is true of r, and what it cost to find
// out, in units of about a byte read. It keeps no part of r.
func (f *Filter) Match(partition int, r *store.Record) (matches bool, cost int) {
	f.record = record{Record: r, partition: partition, meter: &f.meter}
	f.meter.start(baseAllowance + allowancePerByte*(len(r.Key)+len(r.Value)+len(r.Headers)))
	result, _, _ := f.program.Eval(&f.record) // a failure's result is no boolean
	f.record = record{}
	verdict, ok := result.(types.Bool)
	if !ok {
		f.errors++
	}
	return bool(verdict), f.meter.stop()
}

// Errors returns the number of records on which the expression has failed.
func (f *Filter) Errors() int { return f.errors }

// record is the cel.Activation that decodes each variable on first use.
type record struct {
	*store.Record
	partition int
	meter     *meter

	value, text, key, headers ref.Val
}

// Parent implements cel.Activation.
func (*record) Parent() cel.Activation { return nil }

// ResolveName implements cel.Activation.
func (r *record) ResolveName(name string) (any, bool) {
	switch name {
	case "value":
		return r.once(&r.value, (*record).decodeValue), true
	case "text":
		return r.once(&r.text, (*record).decodeText), true
	case "key":
		return r.once(&r.key, (*record).decodeKey), true
	case "headers":
		return r.once(&r.headers, (*record).decodeHeaders), true
	case "timestamp":
		return types.Int(r.Timestamp), true
	case "partition":
		return types.Int(r.partition), true
	case "offset":
		return types.Int(r.Offset), true
	}
	return nil, false
}

func (r *record) once(variable *ref.Val, decode func(*record) ref.Val) ref.Val {
	if *variable == nil {
		*variable = decode(r)
	}
	return *variable
}

func (r *record) decodeValue() ref.Val {
	if r.Binary {
		return types.Bytes(bytes.Clone(r.Value))
	}
	return decode(r.Value, r.meter)
}

func (r *record) decodeText() ref.Val {
	r.meter.charge(len(r.Value))
	if r.Binary {
		return types.String(strings.ToValidUTF8(string(r.Value), "\uFFFD"))
	}
	return types.String(r.Value)
}

func (r *record) decodeKey() ref.Val {
	switch r.KeyKind {
	case store.TextKey:
		return types.String(r.Key)
	case store.BinaryKey:
		return types.Bytes(bytes.Clone(r.Key))
	}
	return types.NullValue
}

var noHeaders = []byte("{}")

func (r *record) decodeHeaders() ref.Val {
	if len(r.Headers) == 0 {
		return decode(noHeaders, r.meter)
	}
	return decode(r.Headers, r.meter)
}
