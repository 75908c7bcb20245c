package scheduler

// timeHeap is a binary heap whose first record is the one that is due first, or the one whose
// lease ends first. A record is in at most one heap. It does not use container/heap, because
// every record passes through two heaps, and that package's indirect calls showed in profiles.
type timeHeap struct {
	records    []*openRecord
	byLeaseEnd bool
}

func (h *timeHeap) Len() int { return len(h.records) }

func (h *timeHeap) first() *openRecord {
	if len(h.records) == 0 {
		return nil
	}
	return h.records[0]
}

func (h *timeHeap) before(a, b *openRecord) bool {
	switch {
	case h.byLeaseEnd:
		return a.leaseEnd < b.leaseEnd
	case a.due == b.due && a.partition == b.partition:
		return a.offset < b.offset
	}
	return a.due < b.due || a.due == b.due && a.partition < b.partition
}

func (h *timeHeap) push(r *openRecord) {
	h.records = append(h.records, r)
	h.moveUp(r, len(h.records)-1)
}

func (h *timeHeap) remove(r *openRecord) {
	end := len(h.records) - 1
	last := h.records[end]
	if h.records[end], h.records = nil, h.records[:end]; last != r {
		last.heapIndex = r.heapIndex
		h.fix(last)
	}
}

// fix moves a record to its right place after its time has changed.
func (h *timeHeap) fix(r *openRecord) {
	h.moveUp(r, int(r.heapIndex))
	h.moveDown(r)
}

// reorder restores the heap's order after the times of many records have changed.
func (h *timeHeap) reorder() {
	for i := len(h.records)/2 - 1; i >= 0; i-- {
		h.moveDown(h.records[i])
	}
}

// moveUp puts a record at an index, or above it as far as its time requires.
func (h *timeHeap) moveUp(r *openRecord, index int) {
	for parent := (index - 1) / 2; index > 0 && h.before(r, h.records[parent]); index, parent = parent, (parent-1)/2 {
		h.put(h.records[parent], index)
	}
	h.put(r, index)
}

func (h *timeHeap) moveDown(r *openRecord) {
	index := int(r.heapIndex)
	for child := 2*index + 1; child < len(h.records); index, child = child, 2*child+1 {
		if child+1 < len(h.records) && h.before(h.records[child+1], h.records[child]) {
			child++
		}
		if !h.before(h.records[child], r) {
			break
		}
		h.put(h.records[child], index)
	}
	h.put(r, index)
}

func (h *timeHeap) put(r *openRecord, index int) { h.records[index], r.heapIndex = r, int32(index) }
