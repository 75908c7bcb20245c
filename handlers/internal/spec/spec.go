// Package spec embeds the API's OpenAPI 3 description and the page that displays it. The
// command in the folder gen generates the description. That command is a separate package so
// that its dependencies are not linked into the broker.
package spec

import "embed"

// Files holds openapi.json, docs.html and start.js.
//
//go:embed openapi.json docs.html start.js
var Files embed.FS
