package main

import (
	"net/http"

	"github.com/getkin/kin-openapi/openapi3"
)

// describeSecurity adds the ways to send a token. They cannot be annotations, because Swagger
// 2 has no bearer scheme.
func describeSecurity(doc *openapi3.T) {
	doc.Components.SecuritySchemes = openapi3.SecuritySchemes{
		"bearer": {Value: &openapi3.SecurityScheme{Type: "http", Scheme: "bearer",
			Description: "A secret from `millrace token create`. A broker without --tokens ignores it."}},
		"basic": {Value: &openapi3.SecurityScheme{Type: "http", Scheme: "basic",
			Description: "The secret as the password, with any user name."}},
		"accessToken": {Value: &openapi3.SecurityScheme{Type: "apiKey", In: "query", Name: "access_token",
			Description: "For event streams alone, and only a token that can do nothing but read."}},
	}
	doc.Security = anyOf("bearer", "basic")
	for path, item := range doc.Paths.Map() {
		for _, operation := range item.Operations() {
			ok := operation.Responses.Status(http.StatusOK)
			if path == "/healthz" || path == "/readyz" {
				operation.Security = new(anyOf())
			} else if ok != nil && ok.Value.Content["text/event-stream"] != nil {
				operation.Security = new(anyOf("bearer", "basic", "accessToken"))
			}
		}
	}
}

func anyOf(schemes ...string) openapi3.SecurityRequirements {
	choices := openapi3.SecurityRequirements{}
	for _, scheme := range schemes {
		choices.With(openapi3.NewSecurityRequirement().Authenticate(scheme))
	}
	return choices
}
