// Package cursor encodes a reader's positions as an opaque, URL-safe token. The token holds
// everything that is needed to continue reading, so any broker accepts it at any time.
//
// A token is the unpadded URL-safe base64 encoding of these bytes:
//
//	version   1 byte
//	topic     8 bytes: FNV-1a of the topic's id
//	varints   Turn; since and until, each XORed with its value in store.AllTime
//	          so that no limit is 0; the first partition; then for each
//	          partition its offset minus the previous partition's offset
//	          and, in version 2, its DeletesFrom
//	checksum  4 bytes: CRC-32 of the topic's name and all of the above
//
// A compacted topic's tokens have version 2, and all others have version 1, which is the only one that
// the first release reads.
package cursor

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"hash/fnv"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
)

const (
	plainVersion, compactedVersion = 1, 2

	headerBytes   = 1 + 8
	checksumBytes = 4
	fixedVarints  = 4
)

// Cursor says where a read of a topic continues.
type Cursor struct {
	// Positions has the next offset of each of one or more consecutive partitions.
	Positions []cluster.Position
	// Turn is the partition that the next read starts with.
	Turn int
	// Window is the time range that the read was limited to. The cursor must keep it, because
	// a partition that has not been read yet is still positioned before records that are
	// outside the range.
	Window store.Window
}

// Codec encodes and parses the tokens of one topic. It is not safe for concurrent use.
type Codec struct {
	topic   cluster.Topic
	idHash  uint64
	nameCRC uint32
	raw     []byte
}

// NewCodec returns a codec for the topic.
func NewCodec(t cluster.Topic) *Codec {
	h := fnv.New64a()
	h.Write([]byte(t.ID))
	return &Codec{topic: t, idHash: h.Sum64(), nameCRC: crc32.ChecksumIEEE([]byte(t.Name))}
}

// version returns the version of the topic's tokens, and how many varints they have for each partition.
func (c *Codec) version() (version byte, varintsPerPartition int) {
	if c.topic.Compact {
		return compactedVersion, 2
	}
	return plainVersion, 1
}

// Append appends the cursor's token. Repeated calls do not allocate.
func (c *Codec) Append(dst []byte, cur Cursor) []byte {
	version, _ := c.version()
	raw := binary.BigEndian.AppendUint64(append(c.raw[:0], version), c.idHash)
	raw = binary.AppendVarint(raw, int64(cur.Turn))
	raw = binary.AppendVarint(raw, cur.Window.Since^store.AllTime.Since)
	raw = binary.AppendVarint(raw, cur.Window.Until^store.AllTime.Until)
	raw = binary.AppendVarint(raw, int64(cur.Positions[0].Partition))
	var previous int64
	for _, p := range cur.Positions {
		raw = binary.AppendVarint(raw, p.Offset-previous)
		previous = p.Offset
		if version == compactedVersion {
			raw = binary.AppendVarint(raw, p.DeletesFrom)
		}
	}
	c.raw = binary.BigEndian.AppendUint32(raw, c.checksum(raw))
	return base64.RawURLEncoding.AppendEncode(dst, c.raw)
}

// Parse decodes a token. It refuses a token that is damaged or belongs to another topic, so
// every partition in the result exists.
func (c *Codec) Parse(token string) (Cursor, error) {
	raw, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || len(raw) < headerBytes+checksumBytes {
		return Cursor{}, c.invalidError()
	}
	raw, checksum := raw[:len(raw)-checksumBytes], raw[len(raw)-checksumBytes:]
	switch {
	case binary.BigEndian.Uint32(checksum) != c.checksum(raw):
		return Cursor{}, c.invalidError()
	case raw[0] != plainVersion && raw[0] != compactedVersion:
		return Cursor{}, apierr.New(apierr.InvalidRequest, "the cursor has version %d, and this broker reads versions up to %d", raw[0], compactedVersion)
	case binary.BigEndian.Uint64(raw[1:]) != c.idHash:
		return Cursor{}, apierr.New(apierr.TopicReplaced,
			"topic %q was deleted and made anew since this cursor was given out; start again without it", c.topic.Name)
	}
	version, varintsPerPartition := c.version()
	cur, ok := c.parseVarints(raw[headerBytes:], varintsPerPartition)
	if !ok || raw[0] != version {
		return Cursor{}, c.invalidError()
	}
	return cur, nil
}

func (c *Codec) parseVarints(raw []byte, perPartition int) (Cursor, bool) {
	partitions := int64(c.topic.Partitions)
	var numbers []int64
	for len(raw) > 0 {
		n, size := binary.Varint(raw)
		if size <= 0 || int64(len(numbers)) == fixedVarints+partitions*int64(perPartition) {
			return Cursor{}, false
		}
		numbers, raw = append(numbers, n), raw[size:]
	}
	if len(numbers) <= fixedVarints || (len(numbers)-fixedVarints)%perPartition != 0 {
		return Cursor{}, false
	}
	turn, since, until, first, rest := numbers[0], numbers[1], numbers[2], numbers[3], numbers[fixedVarints:]
	if turn < 0 || turn > partitions || first < 0 || first > partitions-int64(len(rest)/perPartition) {
		return Cursor{}, false
	}
	cur := Cursor{Turn: int(turn), Window: store.Window{Since: since ^ store.AllTime.Since, Until: until ^ store.AllTime.Until}}
	var offset int64
	for ; len(rest) > 0; rest = rest[perPartition:] {
		offset += rest[0]
		p := cluster.Position{Partition: int(first) + len(cur.Positions), Offset: offset}
		if perPartition > 1 {
			p.DeletesFrom = rest[1]
		}
		if p.Offset < cluster.Earliest || p.DeletesFrom < 0 {
			return Cursor{}, false
		}
		cur.Positions = append(cur.Positions, p)
	}
	return cur, true
}

func (c *Codec) checksum(raw []byte) uint32 { return crc32.Update(c.nameCRC, crc32.IEEETable, raw) }

// invalidError returns the error for a token that is damaged or belongs to another topic.
func (c *Codec) invalidError() error {
	return apierr.New(apierr.InvalidRequest,
		"the cursor is cut short, altered or not from topic %q; pass it on exactly as it was given out", c.topic.Name)
}
