package journal

const (
	chunkBytes = 4 << 20
	// Only blocks from minChunkedBytes to half a chunk are cut from chunks. A journal with little traffic
	// then takes none, and at least half of each full chunk is used.
	minChunkedBytes = 32 << 10
)

// arena provides the memory for the batches of the active file. Reusing the memory of deleted files saves a
// busy journal from taking a page fault for each page that it writes.
type arena struct {
	spare  [][]byte // spare holds the chunks of the files that were deleted last.
	used   [][]byte
	unused []byte // unused is the rest of the last used chunk.
}

// allocate returns size bytes with any contents.
func (a *arena) allocate(size int64) []byte {
	if size < minChunkedBytes || size > chunkBytes/2 {
		return make([]byte, size)
	}
	if size > int64(len(a.unused)) {
		if n := len(a.spare); n > 0 {
			a.unused, a.spare = a.spare[n-1], a.spare[:n-1]
		} else {
			a.unused = make([]byte, chunkBytes)
		}
		a.used = append(a.used, a.unused)
	}
	block := a.unused[:size:size]
	a.unused = a.unused[size:]
	return block
}

// takeUsed returns the chunks that hold the blocks so far. Later blocks go to other chunks.
func (a *arena) takeUsed() (chunks [][]byte) {
	chunks, a.used, a.unused = a.used, nil, nil
	return chunks
}

// reuse makes chunks available again. Of the spare ones from before, it keeps at most as many, so the
// memory shrinks with the traffic.
func (a *arena) reuse(chunks [][]byte) {
	a.spare = append(chunks, a.spare[:min(len(a.spare), len(chunks))]...)
}
