// Package openapi defines the JSON types of Millrace's HTTP requests and replies. The OpenAPI
// description is generated from these types, so a field's comment here becomes its description
// there.
//
// Times are epoch milliseconds and durations are Go duration strings. An offset that marks a
// position is always that of the next record to read. The package imports only the standard
// library and apierr.
package openapi
