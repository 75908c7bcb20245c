package webhook

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace-mq/millrace/store"
)

// ID returns the id by which an endpoint recognizes a repeat. Endpoints store it, so the
// function must not change.
//
// It depends only on what every replica stores, so it is the same at every owner. The queue's id is
// random, and so differs after a queue or a topic is created again. The append time and the
// contents tell a record from another that had its offset before a loss of data.
func ID(queueID string, partition int, r *store.Record) string {
	fields := append(make([]byte, 0, 128), queueID...)
	for _, n := range [...]uint64{
		uint64(partition), uint64(r.Offset), uint64(r.AppendTime),
		xxhash.Sum64(r.Key), xxhash.Sum64(r.Value), xxhash.Sum64(r.Headers),
	} {
		fields = binary.BigEndian.AppendUint64(fields, n)
	}
	sum := sha256.Sum256(fields)
	return "msg_" + hex.EncodeToString(sum[:16])
}
