package segment

import (
	"fmt"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// Patch builds a copy of a sealed segment in which one gap is filled with batches from another replica.
// It works in short steps, so that the caller can release its locks between them.
type Patch struct {
	segment *Segment
	gap     Gap
	path    string
	read    int64 // read is the position up to which the original has been copied or replaced.
	written int64
	offset  int64 // offset is the first offset of the gap that is still missing.
	// The next batch for the gap must have a leader epoch from minEpoch to maxEpoch.
	minEpoch, maxEpoch int32
}

// StartPatch starts the repair of the damaged range g, without any I/O. minEpoch and maxEpoch are
// the leader epochs of the batches before and after the gap.
func (s *Segment) StartPatch(g Gap, minEpoch, maxEpoch int32) *Patch {
	return &Patch{
		segment: s, gap: g, path: Path(s.folder.dir, s.base, RepairSuffix),
		offset: g.Base, minEpoch: minEpoch, maxEpoch: maxEpoch,
	}
}

// OffsetToFetch returns the offset from which the caller must fetch batches for the next Step. ok is
// false if that Step only copies from the original.
func (p *Patch) OffsetToFetch() (offset int64, ok bool) {
	return p.offset, p.read == p.gap.Position && p.offset < p.gap.Next
}

// Done reports whether the copy is complete.
func (p *Patch) Done() bool { return p.offset == p.gap.Next && p.read == p.segment.Size() }

// Step durably writes the next part of the copy.
func (p *Patch) Step(batches []byte) error {
	if _, ok := p.OffsetToFetch(); ok {
		return p.fillGap(batches)
	}
	end := p.segment.Size()
	if p.offset < p.gap.Next {
		end = p.gap.Position
	}
	size := min(CopyBytes, end-p.read)
	err := p.segment.copyTo(p.path, p.written, p.read, size)
	p.read, p.written = p.read+size, p.written+size
	return err
}

// fillGap checks that the fetched batches have the offsets and epochs that the gap needs, and
// appends them to the copy. It ignores batches past the gap.
func (p *Patch) fillGap(batches []byte) error {
	size := 0
	for more := true; more; more = size < len(batches) && p.offset < p.gap.Next {
		f, err := frame.Parse(batches[size:])
		if err != nil {
			return fmt.Errorf("the other replica's copy of offset %d: %w", p.offset, err)
		}
		if f.BaseOffset() != p.offset || f.NextOffset() > p.gap.Next || f.Epoch() < p.minEpoch || f.Epoch() > p.maxEpoch {
			return fmt.Errorf("the other replica's log differs: its batch of offsets %d to %d in epoch %d does not fit at offset %d",
				f.BaseOffset(), f.NextOffset()-1, f.Epoch(), p.offset)
		}
		size, p.offset, p.minEpoch = size+len(f), f.NextOffset(), f.Epoch()
	}
	err := p.segment.folder.disk.WriteAt(p.path, batches[:size], p.written)
	if p.written += int64(size); p.offset == p.gap.Next {
		p.read = p.gap.End
	}
	return err
}

// Result indexes the finished copy, and returns the Segment to use after Install.
func (p *Patch) Result() (*Segment, error) {
	if err := p.segment.folder.disk.Truncate(p.path, p.written); err != nil {
		return nil, err
	}
	return p.segment.scanWithNewIndex(p.path, p.written)
}

// Install renames the copy over the segment's .log file. The caller must sync the folder.
func (p *Patch) Install(result *Segment) error { return result.renameFrom(p.path) }

// Discard deletes the copy if it has not been installed.
func (p *Patch) Discard() error { return p.segment.folder.disk.Remove(p.path) }
