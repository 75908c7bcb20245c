package memfs

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// Kill is the death of the process: its locks and descriptors end, and the page cache stays.
// The caller must not use its open files again.
func (m *FS) Kill() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.locks)
	m.open = 0
}

// PowerLoss is Kill, and the loss of whatever unsynced state the seed picks; of all of it if the
// seed is 0.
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
	m.root.restore(pick)
}

func (c change) persist() {
	for _, l := range c {
		l.applyTo(l.dir.durableEntries)
	}
}

// restore puts back what is durable, with the writes that pick lets through in whole or part.
func (n *node) restore(pick func(n int) int) {
	n.entries = maps.Clone(n.durableEntries)
	for _, name := range slices.Sorted(maps.Keys(n.entries)) {
		n.entries[name].restore(pick)
	}
	for _, w := range n.dirty {
		switch tear := pick(len(w.data) + 1); pick(4) {
		case 0:
			continue
		case 1: // Only the front reached the disk.
			w.data = w.data[:tear]
		case 2: // Only the back did.
			w.position, w.data = w.position+tear, w.data[tear:]
		}
		n.durable = w.applyTo(n.durable)
	}
	n.data, n.dirty = slices.Clone(n.durable), nil
}
