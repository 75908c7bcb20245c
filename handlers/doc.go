// Package handlers serves Millrace's HTTP API: HTTP and JSON in, a call on
// package cluster, HTTP and JSON out. These hold on every route:
//
//   - A caller's token is checked before anything is looked up or read.
//   - A request is checked whole before anything is written.
//   - Every failure is a JSON error from the catalogue. A stream that fails
//     after its status was sent is aborted, so that it never looks complete.
//   - Bodies and replies are charged to a memory budget and move under
//     deadlines, so no client holds memory or a goroutine by standing still.
//   - Records are neither reflected upon nor allocated one by one.
//
// The annotations on the handlers are the source of /openapi.json; run
// "go generate" after changing them or the types in package openapi.
//
//	@title			Millrace
//	@version		1
//	@description	Partitioned, replicated, append-only logs as JSON over HTTP. Any broker answers any call.
//	@description	Durations are strings such as "500ms" or "168h". Times go out as epoch milliseconds, and come in as that or RFC 3339.
//	@accept			json
//	@produce		json
//
//	@tag.name			topics
//	@tag.description	Create a topic first: a named set of partitions
//	@tag.name			produce
//	@tag.description	Append records
//	@tag.name			fetch
//	@tag.description	Read or stream records, from any position
//	@tag.name			groups
//	@tag.description	Share a topic among workers, and remember how far they got
//	@tag.name			cluster
//	@tag.description	Health, brokers and moves
package handlers

//go:generate go run ./internal/spec/gen
