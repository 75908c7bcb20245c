// Package web holds the dashboard: plain ES modules and CSS, served as they are
// written. "tsc -p web" checks their JSDoc types.
//
//   - It calls the public API only, by relative URLs.
//   - Data enters the page through lib/dom.js alone, which parses no markup.
//   - A record's value stays the text that the broker sent, so numbers keep their digits.
//
// Under assets, imports run one way: main.js, screens, records, ui, api, lib.
package web

import "embed"

// Files holds index.html and the folder assets.
//
//go:embed index.html assets
var Files embed.FS
