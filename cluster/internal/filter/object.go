package filter

import (
	"reflect"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"github.com/millrace-mq/millrace/store/rawjson"
)

// jsonObject presents a JSON object as a CEL map. Each of the first three lookups scans the text
// and decodes only the member that it needs. Further lookups, and all other operations, decode
// the whole object. If a name is repeated, the last member wins, as in most JSON parsers.
type jsonObject struct {
	text  []byte
	meter *costMeter

	lookups [3]cachedLookup
	scans   int
	decoded traits.Mapper
	names   []ref.Val // the keys of decoded, in the order in which they appear in text
}

type cachedLookup struct {
	name  types.String
	value ref.Val // nil if the object has no such member
}

var _ traits.Mapper = (*jsonObject)(nil)

func (o *jsonObject) Find(key ref.Val) (ref.Val, bool) {
	name, ok := key.(types.String)
	if !ok {
		return nil, false
	}
	for _, l := range o.lookups[:o.scans] {
		if l.name == name {
			return l.value, l.value != nil
		}
	}
	if o.decoded != nil || o.scans == len(o.lookups) {
		return o.asMap().Find(key)
	}
	o.meter.chargeOrAbort(len(o.text))
	var last, scratch []byte
	for candidate, value := range rawjson.Members(o.text) {
		if string(rawjson.Unquote(candidate, &scratch)) == string(name) {
			last = value
		}
	}
	l := cachedLookup{name: name}
	if last != nil {
		l.value = jsonToCEL(last, o.meter)
	}
	o.lookups[o.scans] = l
	o.scans++
	return l.value, l.value != nil
}

func (o *jsonObject) asMap() traits.Mapper {
	if o.decoded != nil {
		return o.decoded
	}
	o.meter.chargeOrAbort(len(o.text))
	entries := map[ref.Val]ref.Val{}
	var scratch []byte
	for quoted, value := range rawjson.Members(o.text) {
		o.meter.chargeOrAbort(4 * elementCost)
		var name ref.Val = types.String(rawjson.Unquote(quoted, &scratch))
		if entries[name] == nil {
			o.names = append(o.names, name)
		}
		entries[name] = jsonToCEL(value, o.meter)
	}
	o.decoded = types.NewRefValMap(types.DefaultTypeAdapter, entries)
	return o.decoded
}

func (o *jsonObject) Contains(key ref.Val) ref.Val {
	_, found := o.Find(key)
	return types.Bool(found)
}

func (o *jsonObject) Iterator() traits.Iterator {
	o.asMap()
	return types.NewRefValList(types.DefaultTypeAdapter, o.names).Iterator()
}

func (o *jsonObject) Get(key ref.Val) ref.Val { return o.asMap().Get(key) }
func (o *jsonObject) Size() ref.Val           { return o.asMap().Size() }
func (o *jsonObject) ConvertToNative(t reflect.Type) (any, error) {
	return o.asMap().ConvertToNative(t)
}
func (o *jsonObject) ConvertToType(t ref.Type) ref.Val { return o.asMap().ConvertToType(t) }
func (o *jsonObject) Value() any                       { return o.asMap().Value() }
func (o *jsonObject) Type() ref.Type                   { return types.MapType }

func (o *jsonObject) Equal(other ref.Val) ref.Val {
	if other.Type() != types.MapType {
		return types.False
	}
	return o.asMap().Equal(other)
}
