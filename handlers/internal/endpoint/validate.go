package endpoint

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-playground/validator/v10"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// documentValidator names fields in its errors by their JSON names.
var documentValidator = sync.OnceValue(func() *validator.Validate {
	v := validator.New(validator.WithRequiredStructEnabled())
	v.RegisterTagNameFunc(jsonName)
	return v
})

// validate checks the validate tags of the struct that v points to. If several
// rules are broken it reports the field that sorts first, so that the message
// does not depend on the order in which a map is iterated.
func validate(v any) error {
	err := documentValidator().Struct(v)
	broken, ok := errors.AsType[validator.ValidationErrors](err)
	if !ok {
		return err
	}
	first := slices.MinFunc(broken, func(a, b validator.FieldError) int { return strings.Compare(a.Field(), b.Field()) })
	return apierr.New(apierr.InvalidRequest, "%s", describeBrokenRule(first))
}

// describeBrokenRule returns a message that names the field, its limit and the given value.
func describeBrokenRule(rule validator.FieldError) string {
	field, limit := rule.Field(), rule.Param()
	// The validator calls both the key and the value of a map entry "field[key]".
	if name, isKey := strings.CutSuffix(field, fmt.Sprintf("[%v]", rule.Value())); isKey && rule.Kind() == reflect.Int {
		field = "each key of " + name
	}
	switch rule.Tag() {
	case "required":
		return field + " is required"
	case "min":
		return fmt.Sprintf("%s must be at least %s, not %s", field, limit, describeValue(rule))
	case "max":
		return fmt.Sprintf("%s must be at most %s, not %s", field, limit, describeValue(rule))
	case "oneof":
		return fmt.Sprintf("%s must be one of %s, not %.40q", field, strings.ReplaceAll(limit, " ", ", "), fmt.Sprint(rule.Value()))
	default:
		return fmt.Sprintf("%s does not satisfy the rule %s", field, rule.Tag())
	}
}

// describeValue returns what a min or max rule compared with its limit: the
// length of a string, list or map, or else the number itself.
func describeValue(rule validator.FieldError) string {
	switch value := reflect.ValueOf(rule.Value()); value.Kind() {
	case reflect.String:
		return fmt.Sprintf("%d characters", utf8.RuneCountInString(value.String()))
	case reflect.Slice, reflect.Map:
		return fmt.Sprintf("%d entries", value.Len())
	default:
		return fmt.Sprint(value)
	}
}
