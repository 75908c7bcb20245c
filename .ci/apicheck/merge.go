package main

import (
	"go/token"
	"go/types"
	"strings"
)

// exportedPrefix starts each top-level name of the merged package. A name such as
// "cluster.Broker" begins in lower case, so apidiff would otherwise ignore it.
const exportedPrefix = "Exported:"

// merger copies the API of a module's packages into a single package.
type merger struct {
	module string
	merged *types.Package
	// copies maps the qualified name of each type copied so far to its copy.
	copies map[string]*types.Named
}

func newMerger(module string) *merger {
	return &merger{module: module, merged: types.NewPackage(module, "api"), copies: map[string]*types.Named{}}
}

// qualifiedName returns a name such as "cluster/internal/meta.Topic".
func (m *merger) qualifiedName(object types.Object) string {
	return strings.TrimPrefix(object.Pkg().Path(), m.module+"/") + "." + object.Name()
}

// addPackage declares each exported name of p in the merged package. Every type
// name becomes an alias, so where the type is defined makes no difference.
func (m *merger) addPackage(p *types.Package) {
	for _, name := range p.Scope().Names() {
		object := p.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		name, copied := exportedPrefix+m.qualifiedName(object), m.copyType(object.Type())
		switch original := object.(type) {
		case *types.Const:
			object = types.NewConst(token.NoPos, m.merged, name, copied, original.Val())
		case *types.Var:
			object = types.NewVar(token.NoPos, m.merged, name, copied)
		case *types.Func:
			object = types.NewFunc(token.NoPos, m.merged, name, copied.(*types.Signature))
		case *types.TypeName:
			object = types.NewTypeName(token.NoPos, m.merged, name, copied)
		}
		m.merged.Scope().Insert(object)
	}
}

// copyType returns t with each of the module's named types replaced by its copy
// in the merged package. Generic declarations are not copied, so apidiff still
// reports a move of one to another package as incompatible.
func (m *merger) copyType(t types.Type) types.Type {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return m.copyNamed(t)
	case *types.Pointer:
		return types.NewPointer(m.copyType(t.Elem()))
	case *types.Slice:
		return types.NewSlice(m.copyType(t.Elem()))
	case *types.Array:
		return types.NewArray(m.copyType(t.Elem()), t.Len())
	case *types.Map:
		return types.NewMap(m.copyType(t.Key()), m.copyType(t.Elem()))
	case *types.Chan:
		return types.NewChan(t.Dir(), m.copyType(t.Elem()))
	case *types.Struct:
		return m.copyStruct(t)
	case *types.Interface:
		var methods []*types.Func
		for method := range t.Methods() {
			methods = append(methods, m.copyMethod(method, nil))
		}
		return types.NewInterfaceType(methods, nil)
	case *types.Signature:
		if t.TypeParams().Len() == 0 {
			return m.copySignature(t, nil)
		}
	}
	return t
}

// copyNamed copies a type of the module, or an instance of any generic type.
// Instances are copied because apidiff ignores the type arguments of a type from
// another package. Every other type is returned unchanged.
func (m *merger) copyNamed(t *types.Named) types.Type {
	p := t.Obj().Pkg()
	inModule := p != nil && strings.HasPrefix(p.Path()+"/", m.module+"/")
	if t.TypeArgs().Len() == 0 && (!inModule || t.TypeParams().Len() > 0) {
		return t
	}
	parts := []string{m.qualifiedName(t.Obj())}
	for argument := range t.TypeArgs().Types() {
		parts = append(parts, "["+types.TypeString(m.copyType(argument), types.RelativeTo(m.merged))+"]")
	}
	name := strings.Join(parts, "")
	if m.copies[name] != nil {
		return m.copies[name]
	}
	copied := types.NewNamed(types.NewTypeName(token.NoPos, m.merged, name, nil), nil, nil)
	m.copies[name] = copied // The copy is recorded first, because a type can refer to itself.
	copied.SetUnderlying(m.copyType(t.Underlying()))
	for method := range t.Methods() {
		var receiver types.Type = copied
		if _, isPointer := method.Signature().Recv().Type().(*types.Pointer); isPointer {
			receiver = types.NewPointer(copied)
		}
		copied.AddMethod(m.copyMethod(method, types.NewParam(token.NoPos, m.merged, "", receiver)))
	}
	return copied
}

func (m *merger) copyStruct(t *types.Struct) *types.Struct {
	var fields []*types.Var
	var tags []string
	for i := range t.NumFields() {
		f := t.Field(i)
		fields = append(fields, types.NewField(token.NoPos, m.merged, f.Name(), m.copyType(f.Type()), f.Embedded()))
		tags = append(tags, t.Tag(i))
	}
	return types.NewStruct(fields, tags)
}

func (m *merger) copyMethod(method *types.Func, receiver *types.Var) *types.Func {
	return types.NewFunc(token.NoPos, m.merged, method.Name(), m.copySignature(method.Signature(), receiver))
}

func (m *merger) copySignature(s *types.Signature, receiver *types.Var) *types.Signature {
	return types.NewSignatureType(receiver, nil, nil, m.copyTuple(s.Params()), m.copyTuple(s.Results()), s.Variadic())
}

func (m *merger) copyTuple(t *types.Tuple) *types.Tuple {
	var variables []*types.Var
	for v := range t.Variables() {
		variables = append(variables, types.NewParam(token.NoPos, m.merged, v.Name(), m.copyType(v.Type())))
	}
	return types.NewTuple(variables...)
}
