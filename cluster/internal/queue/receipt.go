package queue

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/millrace-mq/millrace/cluster/internal/scheduler"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// A receipt is 27 bytes in URL-safe base64: a version, the partition (4 bytes), the offset
// (8), the lease number (8) and a checksum (6). The checksum covers the queue's id too, so
// a receipt that was altered or is from another queue fails it. It is not a signature:
// anyone who may send a receipt may also receive the record.
const (
	receiptVersion                 = 1
	receiptFieldBytes              = 21
	receiptBytes, receiptTextBytes = 27, 36
)

// receiptCodec writes and reads the receipts of one queue. Its value is a hash of the queue's id.
type receiptCodec uint64

func newReceiptCodec(queueID string) receiptCodec { return receiptCodec(xxhash.Sum64String(queueID)) }

// writeChecksum writes the checksum of a receipt's fields after them.
func (c receiptCodec) writeChecksum(raw *[receiptFieldBytes + 8]byte) {
	binary.BigEndian.PutUint64(raw[receiptFieldBytes:], uint64(c))
	binary.BigEndian.PutUint64(raw[receiptFieldBytes:], xxhash.Sum64(raw[:]))
}

func (c receiptCodec) append(dst []byte, r scheduler.Receipt) []byte {
	raw := [receiptFieldBytes + 8]byte{receiptVersion}
	binary.BigEndian.PutUint32(raw[1:], uint32(r.Partition))
	binary.BigEndian.PutUint64(raw[5:], uint64(r.Offset))
	binary.BigEndian.PutUint64(raw[13:], uint64(r.Lease))
	c.writeChecksum(&raw)
	return base64.RawURLEncoding.AppendEncode(dst, raw[:receiptBytes])
}

// foreignReceipt stands for a receipt that fails its checksum. Every scheduler finds it stale.
var foreignReceipt = scheduler.Receipt{ID: scheduler.ID{Partition: -1}}

// parse reports false if the text does not have the form of a receipt.
func (c receiptCodec) parse(text string) (_ scheduler.Receipt, ok bool) {
	if len(text) != receiptTextBytes {
		return foreignReceipt, false
	}
	var encoded [receiptTextBytes]byte
	var raw [receiptFieldBytes + 8]byte
	copy(encoded[:], text)
	if n, err := base64.RawURLEncoding.Decode(raw[:], encoded[:]); err != nil || n != receiptBytes {
		return foreignReceipt, false
	}
	sealed := raw
	if c.writeChecksum(&sealed); raw[0] != receiptVersion || !bytes.Equal(raw[:receiptBytes], sealed[:receiptBytes]) {
		return foreignReceipt, true
	}
	id := scheduler.ID{Partition: int(binary.BigEndian.Uint32(raw[1:])), Offset: int64(binary.BigEndian.Uint64(raw[5:]))}
	return scheduler.Receipt{ID: id, Lease: int64(binary.BigEndian.Uint64(raw[13:]))}, true
}

// parseAll parses the receipts in a request's field.
func (c receiptCodec) parseAll(field string, texts []string) ([]scheduler.Receipt, error) {
	receipts := make([]scheduler.Receipt, len(texts))
	for i, text := range texts {
		var ok bool
		if receipts[i], ok = c.parse(text); !ok {
			return nil, apierr.New(apierr.InvalidRequest, `%s[%d] is not a receipt: %.60q; send the "receipt" of a received record unchanged`, field, i, text)
		}
	}
	return receipts, nil
}

// textsAtIndexes returns the texts at the given indexes.
func textsAtIndexes(texts []string, indexes []int) (picked []string) {
	for _, i := range indexes {
		picked = append(picked, texts[i])
	}
	return picked
}
