// Package handlers serves Millrace's HTTP API. This package has the configuration,
// the middleware and the route table. The endpoints are in the packages admin,
// produce, fetch, groups, monitoring and pages under internal, and they do their
// work by calling package cluster. The following holds on every route:
//
//   - The caller's token is checked before anything is looked up or read.
//   - The whole request is checked before anything is written.
//   - Every failure is a JSON error with a code from package apierr. A stream that
//     fails after its status was sent is aborted, so that it never looks complete.
//   - Request bodies and replies reserve their memory in a budget and have
//     deadlines, so a stalled client cannot hold memory or a goroutine forever.
//   - Records are processed without reflection and without an allocation per record.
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
//	@tag.name			queues
//	@tag.description	Hand records to workers one by one, with leases, retries and dead records
//	@tag.name			groups
//	@tag.description	Share a topic among workers, and remember how far they got
//	@tag.name			cluster
//	@tag.description	Health, brokers and moves
package handlers

//go:generate go run ./internal/spec/gen
