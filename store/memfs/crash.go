package memfs

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// Kill simulates a crash of the process. Its locks and descriptors are released, and unsynced writes
// stay in the page cache. Unless they come from ForProcess, the caller must not use its open files again.
func (m *FS) Kill() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.locks)
	m.open = 0
	m.liveProcess++
}

// PowerLoss simulates a power failure. It calls Kill and then drops or tears unsynced changes, chosen
// at random from seed. A seed of 0 drops all of them.
func (m *FS) PowerLoss(seed uint64) {
	m.Kill()
	m.mu.Lock()
	defer m.mu.Unlock()
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(n int) int {
		if seed == 0 {
			return 0
		}
		return random.IntN(n)
	}
	for _, c := range m.changes {
		if pick(2) == 1 {
			c.persist()
		}
	}
	m.changes = nil
	m.root.revertUnsynced(pick)
}

func (c folderChange) persist() {
	for _, l := range c {
		l.applyTo(l.dir.durableEntries)
	}
}

// revertUnsynced resets n and its children to their synced contents. It then lets pick decide
// whether each unsynced write is dropped, applied in part or applied in full.
func (n *node) revertUnsynced(pick func(n int) int) {
	n.entries = maps.Clone(n.durableEntries)
	for _, name := range slices.Sorted(maps.Keys(n.entries)) {
		n.entries[name].revertUnsynced(pick)
	}
	for _, w := range n.dirty {
		switch tear := pick(len(w.data) + 1); pick(4) {
		case 0:
			continue
		case 1: // Only the first part of the write reached the disk.
			w.data = w.data[:tear]
		case 2: // Only the last part of the write reached the disk.
			w.position, w.data = w.position+tear, w.data[tear:]
		}
		n.durable = w.applyTo(n.durable)
	}
	n.data, n.dirty = slices.Clone(n.durable), nil
}
