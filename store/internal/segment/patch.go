package segment

import (
	"fmt"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// Patch is a copy of a sealed segment, in the making, with one gap filled from elsewhere.
// It is built in short steps, between which the segment's owner is free to do other things.
type Patch struct {
	segment *Segment
	gap     Gap
	path    string
	read    int64 // how far the segment's bytes are dealt with
	written int64
	offset  int64 // the next that the gap needs
	// The epochs that the gap's next batch may have.
	minEpoch, maxEpoch int32
}

// Patch plans the repair of a gap, which lies between batches of the given epochs.
func (s *Segment) Patch(g Gap, minEpoch, maxEpoch int32) *Patch {
	return &Patch{
		segment: s, gap: g, path: Path(s.folder.dir, s.base, RepairSuffix),
		offset: g.Base, minEpoch: minEpoch, maxEpoch: maxEpoch,
	}
}

// Needs returns the offset from which the next Step needs batches, if it needs any.
func (p *Patch) Needs() (offset int64, ok bool) {
	return p.offset, p.read == p.gap.Position && p.offset < p.gap.Next
}

// Done reports whether the copy is complete.
func (p *Patch) Done() bool { return p.offset == p.gap.Next && p.read == p.segment.Size() }

// Step durably writes the next part of the copy.
func (p *Patch) Step(batches []byte) error {
	if _, ok := p.Needs(); ok {
		return p.fill(batches)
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

func (p *Patch) fill(batches []byte) error {
	size := 0
	for more := true; more; more = size < len(batches) && p.offset < p.gap.Next {
		f, err := frame.Parse(batches[size:])
		if err != nil {
			return fmt.Errorf("the other replica's copy of offset %d: %w", p.offset, err)
		}
		if f.Base() != p.offset || f.Next() > p.gap.Next || f.Epoch() < p.minEpoch || f.Epoch() > p.maxEpoch {
			return fmt.Errorf("the other replica's log differs: its batch of offsets %d to %d in epoch %d does not fit at offset %d",
				f.Base(), f.Next()-1, f.Epoch(), p.offset)
		}
		size, p.offset, p.minEpoch = size+len(f), f.Next(), f.Epoch()
	}
	err := p.segment.folder.disk.WriteAt(p.path, batches[:size], p.written)
	if p.written += int64(size); p.offset == p.gap.Next {
		p.read = p.gap.End
	}
	return err
}

// Result scans the complete copy and returns the segment that it will be after Install.
func (p *Patch) Result() (*Segment, error) {
	if err := p.segment.folder.disk.Truncate(p.path, p.written); err != nil {
		return nil, err
	}
	return p.segment.scanAnew(p.path, p.written)
}

// Install puts the copy in the segment's place. The caller syncs the folder.
func (p *Patch) Install(result *Segment) error {
	if err := result.index.Trim(); err != nil {
		return err
	}
	return p.segment.folder.disk.Rename(p.path, result.path)
}

// Discard removes what is left of the copy.
func (p *Patch) Discard() error { return p.segment.folder.disk.Remove(p.path) }
