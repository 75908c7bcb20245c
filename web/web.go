// Package web embeds the dashboard, which is plain ES modules and CSS served
// without a build step. "tsc -p web" checks their JSDoc types.
//
//   - The dashboard calls only the public API, by relative URLs.
//   - All data enters the page through lib/dom.js, which never parses markup.
//   - A record's value is kept as the JSON text that the broker sent, so large numbers are not rounded.
//
// Under assets, each of these imports only those after it: main.js, screens,
// records, ui, api, lib.
package web

import "embed"

// Files holds index.html and the folder assets.
//
//go:embed index.html assets
var Files embed.FS
