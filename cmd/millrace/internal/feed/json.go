package feed

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

var (
	errTooLong     = errors.New("value too long")
	errRunTogether = errors.New("a number, true, false or null runs into other text")
)

// splitJSON emits each top-level value, or each element of a lone array, on
// one line.
func splitJSON(r io.Reader, o Options, add emit) error {
	array := false
	if o.Split {
		var err error
		if array, r, err = isLoneArray(r, o.MaxValueBytes); err != nil {
			return err
		}
	}
	s := newScanner(r, o.MaxValueBytes)
	if array {
		return s.elements(add)
	}
	return s.values(add)
}

// isLoneArray looks at the start of r, and returns a reader of all of it. An
// array that is too long to be one value can only be meant as its elements.
func isLoneArray(r io.Reader, limit int) (bool, io.Reader, error) {
	var seen bytes.Buffer
	s := newScanner(io.TeeReader(r, &seen), limit)
	lone := s.decoder.PeekKind() == '['
	if lone && s.decoder.SkipValue() == nil {
		_, err := s.decoder.ReadToken()
		lone = errors.Is(err, io.EOF)
	}
	switch err := s.source.err; {
	case errors.Is(err, io.EOF):
		return lone, &seen, nil
	case err == nil || errors.Is(err, errTooLong):
		return lone, io.MultiReader(&seen, r), nil
	default:
		return false, nil, err
	}
}

// scanner reads JSON values, and knows the lines that they are on.
type scanner struct {
	source  *lineReader
	decoder *jsontext.Decoder
	limit   int
	element int
}

func newScanner(r io.Reader, limit int) *scanner {
	source := &lineReader{reader: r, allowed: int64(limit)}
	// Whether a value's text is sound is for the broker to say.
	decoder := jsontext.NewDecoder(source, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	return &scanner{source: source, decoder: decoder, limit: limit}
}

func (s *scanner) values(add emit) error {
	for {
		value, at, err := s.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && s.runsOn(value) {
			err = &jsontext.SyntacticError{ByteOffset: s.decoder.InputOffset(), Err: errRunTogether}
		}
		if err != nil {
			return s.fault(err)
		}
		if err := add(value, at); err != nil {
			return err
		}
	}
}

// runsOn keeps 2026-01-31 or 007 from passing for several numbers.
func (s *scanner) runsOn(value jsontext.Value) bool {
	after := s.decoder.UnreadBuffer()
	return len(after) > 0 && after[0] > ' ' && !strings.ContainsRune(`"[{`, rune(value[0]))
}

func (s *scanner) elements(add emit) error {
	if _, err := s.decoder.ReadToken(); err != nil {
		return s.fault(err)
	}
	for s.decoder.PeekKind() != ']' {
		s.element++
		value, at, err := s.next()
		if err != nil {
			return s.fault(err)
		}
		if err := add(value, at); err != nil {
			return err
		}
	}
	s.element = 0
	if _, err := s.decoder.ReadToken(); err != nil {
		return s.fault(err)
	}
	switch _, err := s.decoder.ReadToken(); {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return s.fault(err)
	}
	return fmt.Errorf("%v: more follows an array that is longer than --max-value-bytes, %d", s.placeOf(s.decoder.InputOffset()), s.limit)
}

// next returns a value that is good until the next call.
func (s *scanner) next() (jsontext.Value, place, error) {
	value, err := s.decoder.ReadValue()
	if err != nil {
		return nil, place{}, err
	}
	end := s.decoder.InputOffset()
	s.source.allowed = end + int64(s.limit)
	at := s.placeOf(end - int64(len(value)))
	if bytes.IndexByte(value, '\n') >= 0 {
		value = value.Clone()
		err = value.Compact()
	}
	return value, at, err
}

func (s *scanner) placeOf(offset int64) place {
	return place{line: s.source.lineAt(offset), element: s.element}
}

// fault words a decoder's error for the user.
func (s *scanner) fault(err error) error {
	if errors.Is(err, errTooLong) {
		unread := s.decoder.UnreadBuffer()
		gap := len(unread) - len(bytes.TrimLeft(unread, ", \t\r\n"))
		return tooLong(s.placeOf(s.decoder.InputOffset()+int64(gap)), s.limit)
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("%v: not JSON: %w; for other input, give --format lines or --format binary", s.placeOf(syntax.ByteOffset), syntax.Err)
	}
	if s.source.err != nil {
		return s.source.err
	}
	return err
}

// lineReader notes where the lines break in what a decoder has read ahead, and
// keeps it from reading ahead without bound.
type lineReader struct {
	reader  io.Reader
	allowed int64 // no read starts past this offset
	offset  int64
	passed  int     // line breaks before breaks[0]
	breaks  []int64 // offsets of the others
	err     error   // the first, which is repeated
}

func (r *lineReader) Read(p []byte) (n int, err error) {
	if r.err == nil && r.offset > r.allowed {
		r.err = errTooLong
	}
	if r.err != nil {
		return 0, r.err
	}
	n, r.err = r.reader.Read(p[:min(int64(len(p)), r.allowed+1-r.offset)])
	for line := range bytes.Lines(p[:n]) {
		if r.offset += int64(len(line)); line[len(line)-1] == '\n' {
			r.breaks = append(r.breaks, r.offset-1)
		}
	}
	return n, r.err
}

// lineAt takes offsets that never go back.
func (r *lineReader) lineAt(offset int64) int {
	for len(r.breaks) > 0 && r.breaks[0] < offset {
		r.breaks = r.breaks[1:]
		r.passed++
	}
	return r.passed + 1
}
