package keyindex

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"math/bits"
	"sort"
	"sync"

	"github.com/millrace-mq/millrace/store/internal/disk"
	"github.com/millrace-mq/millrace/store/internal/frame"
)

// These are the sizes of a run's parts. A block has a checksum, a count and the entries.
const (
	blockBytes     = 1024
	blockHeadBytes = 4 + 4
	entryBytes     = 16 + 8
	blockEntries   = (blockBytes - blockHeadBytes) / entryBytes
	// bucketEntries is the average number of entries in a block. It leaves enough room that about one
	// block in twenty overflows.
	bucketEntries = 32
	// ioBlocks is the number of blocks that a merge reads from each run at a time.
	ioBlocks = 64

	version = 1
)

var le = binary.LittleEndian

// Hash is the first 128 bits of a key's SHA-256.
type Hash struct{ hi, lo uint64 }

// HashOf returns the hash of a key.
func HashOf(key []byte) Hash {
	sum := sha256.Sum256(key)
	return Hash{le.Uint64(sum[:]), le.Uint64(sum[8:])}
}

func (h Hash) compare(o Hash) int {
	if h.hi != o.hi {
		return cmp.Compare(h.hi, o.hi)
	}
	return cmp.Compare(h.lo, o.lo)
}

// entry is the latest record of one key within a run.
type entry struct {
	hash   Hash
	record record
}

// record is a record's offset times 2, plus 1 if it is a tombstone.
type record int64

func (r record) offset() int64     { return int64(r >> 1) }
func (r record) isTombstone() bool { return r&1 != 0 }

// Span is the range of offsets from First up to, but not including, Next. The zero value is empty.
type Span struct{ First, Next int64 }

func (s Span) union(o Span) Span {
	if s.Next == 0 || o.Next == 0 {
		return Span{max(s.First, o.First), max(s.Next, o.Next)}
	}
	return Span{min(s.First, o.First), max(s.Next, o.Next)}
}

// Run is an immutable file with the latest record of each key among some consecutive offsets.
//
// Its entries are sorted by hash. The range of hashes is divided evenly into buckets, and an entry is in
// the block of its bucket or, if that is full, in the next one that has room. A lookup therefore usually
// reads one block, and needs nothing in memory.
type Run struct {
	Span
	header
	disk *disk.Disk
	path string
	seed uint32 // seed is mixed into the checksums, and differs between partitions and between runs.
}

// header is the content of a run's first block, after the checksum. The order of its fields is part of the
// file format.
type header struct {
	Version               uint32
	Keys, Buckets, Blocks int64
	// Hidden includes all the run's offsets that were damaged when they were indexed.
	Hidden Span
}

// CorruptError means that a run's file is missing or damaged. The run must be dropped and built again.
type CorruptError struct{ Run *Run }

func (e *CorruptError) Error() string { return "the key index " + e.Run.path + " is damaged" }

// Remove deletes the run's file.
func (r *Run) Remove() error { return r.disk.Remove(r.path) }

func (r *Run) bucketOf(h Hash) int64 {
	bucket, _ := bits.Mul64(h.hi, uint64(r.Buckets))
	return int64(bucket)
}

// checksum returns the checksum of block i. The header is block -1.
func (r *Run) checksum(block []byte, i int64) uint32 {
	return frame.Checksum(block[4:blockBytes]) ^ r.seed ^ uint32(uint64(i)*0x9e3779b97f4a7c15>>32)
}

// readBlocks fills buf with verified blocks, beginning with block i.
func (r *Run) readBlocks(buf []byte, i int64) error {
	err := r.disk.ReadAt(r.path, buf, (i+1)*blockBytes)
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
		return &CorruptError{r}
	}
	for ; err == nil && len(buf) > 0; buf, i = buf[blockBytes:], i+1 {
		if le.Uint32(buf) != r.checksum(buf, i) || countIn(buf) > blockEntries {
			return &CorruptError{r}
		}
	}
	return err
}

func (r *Run) readHeader() error {
	buf := make([]byte, blockBytes)
	if err := r.readBlocks(buf, -1); err != nil {
		return err
	}
	if _, err := binary.Decode(buf[4:], le, &r.header); err != nil || r.Version != version || r.Keys < 0 || r.Buckets < 1 || r.Blocks < 0 {
		return &CorruptError{r}
	}
	return nil
}

func countIn(block []byte) int { return int(le.Uint32(block[4:])) }

func entryIn(block []byte, i int) entry {
	b := block[blockHeadBytes+i*entryBytes:]
	return entry{Hash{le.Uint64(b), le.Uint64(b[8:])}, record(le.Uint64(b[16:]))}
}

// finder looks hashes up in a run, and keeps the block that it read last.
type finder struct {
	run    *Run
	loaded int64
	block  [blockBytes]byte
}

var finders = sync.Pool{New: func() any { return new(finder) }}

func (f *finder) find(run *Run, h Hash) (_ record, found bool, _ error) {
	for i := run.bucketOf(h); i < run.Blocks; i++ {
		if f.run != run || f.loaded != i {
			f.run = nil
			if err := run.readBlocks(f.block[:], i); err != nil {
				return 0, false, err
			}
			f.run, f.loaded = run, i
		}
		count := countIn(f.block[:])
		if j := sort.Search(count, func(j int) bool { return entryIn(f.block[:], j).hash.compare(h) >= 0 }); j < count {
			e := entryIn(f.block[:], j)
			return e.record, e.hash == h, nil
		}
		if count < blockEntries {
			break
		}
	}
	return 0, false, nil
}
