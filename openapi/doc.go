// Package openapi holds the documents that Millrace's HTTP API takes and
// returns. The server's OpenAPI description is generated from them, so a
// field's comment here is its description there.
//
// Times are epoch milliseconds, durations are Go duration strings, and an
// offset that marks a position is always the next record to read. The package
// depends on the standard library and the error catalogue alone.
package openapi
