// Package store keeps partitions' logs on disk. It knows no HTTP and no etcd.
//
// A [Dir] is a locked data folder, and a [Log] is one partition in it: a sequence of
// checksummed batches in segment files. These hold at all times:
//
//   - Only what is fsynced is acknowledged or readable.
//   - The .log files are the truth; every other file of a partition can be rebuilt.
//   - A torn tail is cut. Damage is kept, reported and read around, and its offsets are never
//     given out again.
//   - Memory, open files and the cost of opening a log do not grow with its records.
//
// docs/storage.md describes the formats and the recovery.
package store
