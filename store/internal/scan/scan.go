// Package scan reads a segment file from start to end, verifies every checksum, and divides the file
// into intact batches, damaged ranges and a torn tail. Recovery, index rebuilds and offline checks all
// use it, so they classify bytes in the same way.
package scan

import (
	"errors"
	"fmt"
	"math"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// Kind says whether a Piece of a segment file is an intact batch, damage or a torn tail.
type Kind int

// A piece of a segment file is an intact batch, a damaged range or a torn tail.
const (
	Batch  Kind = iota
	Damage      // Damage was fsynced earlier and is now unreadable or missing.
	Torn        // Torn is an unfinished write that was never known to be fsynced. It is always last.
)

// Piece is a part of a segment file, which covers the offsets [Base, Next) and the bytes [Position,
// End). Either range may be empty unless Kind is Batch.
type Piece struct {
	Kind          Kind
	Base, Next    int64
	Position, End int64
	Frame         frame.Frame // Frame is set if Kind is Batch. It is valid only until visit returns.
	Plain         frame.Frame // Plain is like Frame, but is never compressed.
	Cause         error       // Cause says what is wrong if Kind is Damage or Torn.
}

// Unknown is the value of a KnownOffsets field whose offset is not known.
const Unknown = -1

// KnownOffsets holds what the checkpoint and the next segment's name tell about a segment's offsets.
type KnownOffsets struct {
	// Limit is the next segment's base offset, or Unknown for the last segment.
	Limit int64
	// Synced is the offset below which everything was synced, or Unknown without a checkpoint.
	Synced int64
}

// SealedAt returns the KnownOffsets of a segment that is followed by one with the base offset
// limit. Such a segment was completely fsynced before the next was created.
func SealedAt(limit int64) KnownOffsets { return KnownOffsets{Limit: limit, Synced: limit} }

// File gives read access to the first Size bytes of a file.
type File struct {
	Size   int64
	ReadAt func(buf []byte, position int64) error
}

var errMissing = errors.New("the batches are missing: a segment file is short or gone")

type scanner struct {
	bufferedFile
	bounds KnownOffsets
	runs   []batchRun // runs is nil until a damaged header makes nextRunStart compute it.
}

// Walk calls visit for each piece of f in order. It starts at position, where a batch with the base
// offset offset is expected.
func Walk(f File, position, offset int64, b KnownOffsets, visit func(Piece) error) error {
	s := scanner{bufferedFile: bufferedFile{file: f}, bounds: b}
	for position < f.Size || offset < b.Synced {
		p := s.classifyPieceAt(position, offset)
		if s.err != nil {
			return s.err
		}
		if err := visit(p); err != nil || p.Kind == Torn {
			return err
		}
		position, offset = p.End, p.Next
	}
	return nil
}

// classifyPieceAt classifies the bytes at position, where a batch with the base offset offset is
// expected.
func (s *scanner) classifyPieceAt(position, offset int64) Piece {
	p := Piece{Base: offset, Next: offset, Position: position, End: s.file.Size}
	f, err := s.batchAt(position)
	if err == nil && (f.BaseOffset() != offset || f.NextOffset() > s.offsetLimit()) {
		err = fmt.Errorf("a batch of offsets %d to %d is out of place", f.BaseOffset(), f.NextOffset()-1)
	}
	if err == nil {
		p.Frame, p.Next, p.End = f, f.NextOffset(), position+int64(len(f))
		if p.Plain = f; f.IsCompressed() {
			p.Plain = s.plain
		}
		return p
	}
	if p.Cause = err; position == s.file.Size {
		p.Cause = errMissing
	}
	last := s.bounds.Limit == Unknown
	if last && s.bounds.Synced != Unknown && offset >= s.bounds.Synced {
		// Unsynced writes can reach the disk in any order, so intact batches after this point are part
		// of the torn tail too.
		p.Kind = Torn
		return p
	}
	p.Kind = Damage
	if end, next, ok := s.findNextIntact(position, offset); ok {
		p.End, p.Next = end, next
	} else if s.bounds.Synced == Unknown {
		p.Kind = Torn
	} else {
		p.Next = max(offset, s.bounds.Synced)
	}
	return p
}

func (s *scanner) offsetLimit() int64 {
	if s.bounds.Limit == Unknown {
		return math.MaxInt64
	}
	return s.bounds.Limit
}
