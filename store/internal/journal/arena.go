package journal

import "sync"

const (
	chunkBytes = 4 << 20
	// Only blocks from minPooledBytes to half a chunk are cut from chunks. A journal with little traffic
	// then takes none, and at least half of each full chunk is used.
	minPooledBytes = 32 << 10
)

var chunkPool = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

// arena provides the memory for one file's blocks. Reusing it saves a busy journal from taking a page fault
// for each page that it writes.
type arena struct {
	chunks []*[chunkBytes]byte
	unused []byte // unused is the rest of the last chunk.
}

// allocate returns size bytes with any contents.
func (a *arena) allocate(size int64) []byte {
	if size < minPooledBytes || size > chunkBytes/2 {
		return make([]byte, size)
	}
	if size > int64(len(a.unused)) {
		chunk := chunkPool.Get().(*[chunkBytes]byte)
		a.chunks, a.unused = append(a.chunks, chunk), chunk[:]
	}
	block := a.unused[:size:size]
	a.unused = a.unused[size:]
	return block
}

// release must be called at most once, when nothing uses the memory any more.
func (a *arena) release() {
	for _, chunk := range a.chunks {
		chunkPool.Put(chunk)
	}
}
