// Package spec embeds the API's OpenAPI 3 description, which the command in
// gen writes, and the page that shows it. It has no dependencies, so the
// generator's stay out of the broker.
package spec

import "embed"

// Files holds openapi.json, docs.html and start.js.
//
//go:embed openapi.json docs.html start.js
var Files embed.FS
