package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
)

const (
	typeJSON = "application/json"
	// noPointer is the extension that tells oapi-codegen not to wrap an optional field in a
	// pointer. It is for types that can be nil themselves.
	noPointer = "x-go-type-skip-optional-pointer"
)

// fixDocument corrects the converted description so that client generators produce working
// code from it.
func fixDocument(doc *openapi3.T) {
	for _, schema := range doc.Components.Schemas {
		fixSchema(schema.Value)
	}
	openEnum(doc.Components.Schemas["ErrorCode"].Value)
	for _, path := range doc.Paths.Map() {
		for _, operation := range path.Operations() {
			fixOperation(operation)
		}
	}
}

func fixSchema(s *openapi3.Schema) {
	for name, property := range s.Properties {
		if _, marked := property.Value.Extensions["x-any"]; marked {
			property.Value = anyJSON(property.Value.Description)
		}
		if _, marked := property.Value.Extensions["x-int64-values"]; marked {
			property.Value.WithAdditionalProperties(openapi3.NewInt64Schema()).Extensions = nil
		}
		if property.Value.Type.Is(openapi3.TypeArray) && !slices.Contains(s.Required, name) {
			property.Value.Extensions = map[string]any{noPointer: true}
		}
	}
	s.Extensions = nil // These only say how Go names things, which clients do not need.
}

// anyJSON returns a schema that accepts any JSON value. Generated Go clients get the value as
// a json.RawMessage, because decoding it would round large numbers and would not distinguish
// null from a missing value.
func anyJSON(description string) *openapi3.Schema {
	return &openapi3.Schema{Description: description, Nullable: true, Extensions: map[string]any{
		"x-go-type": "json.RawMessage", noPointer: true, "x-omitempty": true,
	}}
}

// openEnum replaces an enum with a description that lists its values, so that generated
// clients can still parse a value that is added later.
func openEnum(s *openapi3.Schema) {
	values := make([]string, len(s.Enum))
	for i, value := range s.Enum {
		values[i] = fmt.Sprint(value)
	}
	s.Enum, s.Description = nil, "One of "+strings.Join(values, ", ")+". More may be added."
}

func fixOperation(operation *openapi3.Operation) {
	operation.Extensions = nil
	if body := operation.RequestBody; body != nil {
		body.Value.Extensions = nil
		fixContent(body.Value.Content)
	}
	for _, response := range operation.Responses.Map() {
		fixContent(response.Value.Content)
	}
	failure := openapi3.NewResponse().
		WithDescription("An error. Statuses 429 and 503 are passing, and come with Retry-After.").
		WithJSONSchemaRef(openapi3.NewSchemaRef("#/components/schemas/ErrorReply", openapi3.NewSchema()))
	operation.Responses.Set("default", &openapi3.ResponseRef{Value: failure})
}

// fixContent gives each media type of a body a schema that fits it. Swagger 2 can only give
// all of them the same schema.
func fixContent(content openapi3.Content) {
	for name, media := range content {
		switch {
		case name == "application/octet-stream":
			content[name] = openapi3.NewMediaType().WithSchema(openapi3.NewStringSchema().WithFormat("binary"))
		case name != typeJSON:
			content[name] = openapi3.NewMediaType().WithSchema(openapi3.NewStringSchema())
		case media.Schema.Ref == "":
			content[name] = openapi3.NewMediaType().WithSchema(anyJSON(""))
		}
	}
}
