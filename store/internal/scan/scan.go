// Package scan reads a segment file from front to back, trusting nothing, and divides it into
// batches, damage and a torn tail. Recovery, index rebuilds and offline checks all decide by it.
package scan

import (
	"errors"
	"fmt"
	"math"

	"github.com/millrace-mq/millrace/store/internal/frame"
)

// Kind is what a Piece of a file is.
type Kind int

// The kinds of piece.
const (
	Batch  Kind = iota
	Damage      // was once synced and is now unreadable or missing
	Torn        // was never known to be synced; always the last piece
)

// Piece is the offsets [Base, Next) in the bytes [Position, End). Either range may be empty
// unless it is a Batch.
type Piece struct {
	Kind          Kind
	Base, Next    int64
	Position, End int64
	Frame         frame.Frame // of a Batch; valid during the visit
	Cause         error       // of the other kinds
}

// Unknown stands for an offset of Bounds that nothing tells.
const Unknown = -1

// Bounds is what is known of a segment from outside its file.
type Bounds struct {
	// Limit is the next segment's base offset, or Unknown for the last segment.
	Limit int64
	// Synced is the offset below which everything was synced, or Unknown without a checkpoint.
	Synced int64
}

// Sealed is the Bounds of a segment that was synced whole before the one at limit was made.
func Sealed(limit int64) Bounds { return Bounds{Limit: limit, Synced: limit} }

// File is the first Size bytes of a file.
type File struct {
	Size   int64
	ReadAt func(buf []byte, position int64) error
}

var errMissing = errors.New("the batches are missing: a segment file is short or gone")

type scanner struct {
	window
	bounds Bounds
	runs   []run // from the first bad header on; nil until then
}

// Walk visits the pieces of f in order, from a batch boundary at position, which has offset.
func Walk(f File, position, offset int64, b Bounds, visit func(Piece) error) error {
	s := scanner{window: window{file: f}, bounds: b}
	for position < f.Size || offset < b.Synced {
		p := s.piece(position, offset)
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

// piece returns the piece that starts at position, where offset is due.
func (s *scanner) piece(position, offset int64) Piece {
	p := Piece{Base: offset, Next: offset, Position: position, End: s.file.Size}
	f, err := s.batchAt(position)
	if err == nil && (f.Base() != offset || f.Next() > s.limit()) {
		err = fmt.Errorf("a batch of offsets %d to %d is out of place", f.Base(), f.Next()-1)
	}
	if err == nil {
		p.Frame, p.Next, p.End = f, f.Next(), position+int64(len(f))
		return p
	}
	if p.Cause = err; position == s.file.Size {
		p.Cause = errMissing
	}
	last := s.bounds.Limit == Unknown
	if last && s.bounds.Synced != Unknown && offset >= s.bounds.Synced {
		p.Kind = Torn // Unsynced writes land in any order, so what follows proves nothing.
		return p
	}
	p.Kind = Damage
	if end, next, ok := s.resume(position, offset); ok {
		p.End, p.Next = end, next
	} else if s.bounds.Synced == Unknown {
		p.Kind = Torn
	} else {
		p.Next = max(offset, s.bounds.Synced)
	}
	return p
}

func (s *scanner) limit() int64 {
	if s.bounds.Limit == Unknown {
		return math.MaxInt64
	}
	return s.bounds.Limit
}
