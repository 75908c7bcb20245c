// Package queue runs work queues, which lease a topic's records to workers one by one.
//
// A queue's state is a scheduler.Scheduler, and every change of it is stored in the
// queue's log: an internal partition that is replicated and elected like any other.
// The broker that leads that partition is the queue's owner. A Client takes each
// call to the owner, wherever it is, and Owners runs the queues that one broker owns.
//
// An owner works in rounds, on one goroutine. A round applies the calls that have
// arrived, leases records to the waiting receives, commits all the resulting entries
// in one write, and only then replies. If the write fails, every call of the round
// fails, and the owner rebuilds its state from the log. So a caller never learns of
// anything that the next owner would not know.
//
// The owner reads the topic on another goroutine, a page at a time, and only while
// workers ask for records. A page is not part of the logged state: a record becomes
// open only when a receive needs it.
//
// If the queue has push settings, its only worker is a push.Pusher that the owner runs.
package queue
