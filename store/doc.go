// Package store keeps the logs of partitions on disk. It does not depend on HTTP or etcd.
//
// A [Dir] is a locked data folder, and a [Log] is one partition in it: a sequence of checksummed
// batches in segment files. The package keeps these invariants:
//
//   - A record is acknowledged and becomes readable only after it is fsynced.
//   - A partition's index, key index and checkpoint files can be rebuilt from its .log files.
//   - The marks of sources follow from the .log files and from a snapshot of the marks as of the log's
//     start, which is durable before any segment is deleted.
//   - A torn tail, which is what a crash leaves of an unfinished write, is truncated on opening.
//   - Damage, which is synced data that has become unreadable, stays in place and is reported. The
//     other records remain readable, and the damaged offsets are never assigned again.
//   - Batches cover consecutive offsets. Compaction leaves gaps only inside a batch, so a gap is never
//     mistaken for damage. It drops a record only because of a later one that is committed.
//   - Memory, open files and the time to open a log do not grow with the number of its records.
//
// docs/internals/storage.md describes the file formats, recovery and compaction.
package store
