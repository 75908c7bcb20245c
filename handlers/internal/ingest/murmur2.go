package ingest

import "encoding/binary"

// PartitionFor returns the partition that Kafka's Java producer picks for a key.
func PartitionFor(key []byte, partitions int) int {
	return int(murmur2(key)&0x7fffffff) % partitions
}

func murmur2(data []byte) uint32 {
	const seed, multiplier, shift = 0x9747b28c, 0x5bd1e995, 24
	h := seed ^ uint32(len(data))
	for ; len(data) >= 4; data = data[4:] {
		k := binary.LittleEndian.Uint32(data) * multiplier
		h = h*multiplier ^ (k^k>>shift)*multiplier
	}
	if len(data) > 0 {
		for i, c := range data {
			h ^= uint32(c) << (8 * i)
		}
		h *= multiplier
	}
	h = (h ^ h>>13) * multiplier
	return h ^ h>>15
}
