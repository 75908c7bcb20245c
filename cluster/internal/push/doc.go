// Package push sends a queue's records to a URL, as requests that follow Standard Webhooks.
//
// A Pusher is a worker like any other, which runs inside the queue's owner. It leases records,
// posts each one, and reports what came of it. The queue decides on order, retries and dead
// records. The Pusher decides only how many requests to make, and when.
//
// Each queue has its own Pusher, with its own connections and its own share of memory, so that a
// slow endpoint slows no other queue.
package push
