package filter

import (
	"reflect"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"github.com/millrace-mq/millrace/store/rawjson"
)

// object is a JSON object as a CEL map. The first few lookups scan its text
// and decode one member each; anything more builds the map. Of members with
// one name the last counts, as it does for most JSON parsers.
type object struct {
	text  []byte
	meter *meter

	lookups [3]lookup
	scans   int
	whole   traits.Mapper
	names   []ref.Val // of whole, in the order of the text
}

type lookup struct {
	name  types.String
	value ref.Val // nil if there is none
}

var _ traits.Mapper = (*object)(nil)

func (o *object) Find(key ref.Val) (ref.Val, bool) {
	name, ok := key.(types.String)
	if !ok {
		return nil, false
	}
	for _, l := range o.lookups[:o.scans] {
		if l.name == name {
			return l.value, l.value != nil
		}
	}
	if o.whole != nil || o.scans == len(o.lookups) {
		return o.asMap().Find(key)
	}
	o.meter.charge(len(o.text))
	var last, scratch []byte
	for candidate, value := range rawjson.Members(o.text) {
		if string(rawjson.Unquote(candidate, &scratch)) == string(name) {
			last = value
		}
	}
	l := lookup{name: name}
	if last != nil {
		l.value = decode(last, o.meter)
	}
	o.lookups[o.scans] = l
	o.scans++
	return l.value, l.value != nil
}

func (o *object) asMap() traits.Mapper {
	if o.whole != nil {
		return o.whole
	}
	o.meter.charge(len(o.text))
	entries := map[ref.Val]ref.Val{}
	var scratch []byte
	for quoted, value := range rawjson.Members(o.text) {
		o.meter.charge(4 * elementCost)
		var name ref.Val = types.String(rawjson.Unquote(quoted, &scratch))
		if entries[name] == nil {
			o.names = append(o.names, name)
		}
		entries[name] = decode(value, o.meter)
	}
	o.whole = types.NewRefValMap(types.DefaultTypeAdapter, entries)
	return o.whole
}

func (o *object) Contains(key ref.Val) ref.Val {
	_, found := o.Find(key)
	return types.Bool(found)
}

func (o *object) Iterator() traits.Iterator {
	o.asMap()
	return types.NewRefValList(types.DefaultTypeAdapter, o.names).Iterator()
}

func (o *object) Get(key ref.Val) ref.Val                     { return o.asMap().Get(key) }
func (o *object) Size() ref.Val                               { return o.asMap().Size() }
func (o *object) ConvertToNative(t reflect.Type) (any, error) { return o.asMap().ConvertToNative(t) }
func (o *object) ConvertToType(t ref.Type) ref.Val            { return o.asMap().ConvertToType(t) }
func (o *object) Value() any                                  { return o.asMap().Value() }
func (o *object) Type() ref.Type                              { return types.MapType }

func (o *object) Equal(other ref.Val) ref.Val {
	if other.Type() != types.MapType {
		return types.False
	}
	return o.asMap().Equal(other)
}
