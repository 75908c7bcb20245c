package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
)

const (
	typeJSON = "application/json"
	// noPointer has oapi-codegen use a type's own nil for an absent field.
	noPointer = "x-go-type-skip-optional-pointer"
)

// mend makes the description one from which working clients can be generated.
func mend(doc *openapi3.T) {
	for _, schema := range doc.Components.Schemas {
		mendSchema(schema.Value)
	}
	openEnum(doc.Components.Schemas["ErrorCode"].Value)
	for _, path := range doc.Paths.Map() {
		for _, operation := range path.Operations() {
			mendOperation(operation)
		}
	}
}

func mendSchema(s *openapi3.Schema) {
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
	s.Extensions = nil // hints for Go's names
}

// anyJSON returns a schema without a type, which unlike "object" takes all JSON.
// Go clients get it as text: decoding would round numbers, and could not tell
// null from no value.
func anyJSON(description string) *openapi3.Schema {
	return &openapi3.Schema{Description: description, Nullable: true, Extensions: map[string]any{
		"x-go-type": "json.RawMessage", noPointer: true, "x-omitempty": true,
	}}
}

// openEnum moves an enum's values to its description, so that a client does
// not fail to parse a value that is newer than itself.
func openEnum(s *openapi3.Schema) {
	values := make([]string, len(s.Enum))
	for i, value := range s.Enum {
		values[i] = fmt.Sprint(value)
	}
	s.Enum, s.Description = nil, "One of "+strings.Join(values, ", ")+". More may be added."
}

func mendOperation(operation *openapi3.Operation) {
	operation.Extensions = nil
	if body := operation.RequestBody; body != nil {
		body.Value.Extensions = nil
		mendContent(body.Value.Content)
	}
	for _, response := range operation.Responses.Map() {
		mendContent(response.Value.Content)
	}
	failure := openapi3.NewResponse().
		WithDescription("An error. Statuses 429 and 503 are passing, and come with Retry-After.").
		WithJSONSchemaRef(openapi3.NewSchemaRef("#/components/schemas/ErrorReply", openapi3.NewSchema()))
	operation.Responses.Set("default", &openapi3.ResponseRef{Value: failure})
}

// mendContent undoes Swagger 2's one schema for all of a body's media types.
func mendContent(content openapi3.Content) {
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
