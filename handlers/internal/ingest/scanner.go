package ingest

import (
	"bytes"
	"cmp"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/store/rawjson"
)

// scanner reads JSON in place: the values that it returns are slices of its
// input, and stay valid as it goes on.
type scanner struct {
	input  []byte
	offset int  // after the last token read
	opened bool // that token opened an object or array
	depth  int  // of the objects and arrays that are open
}

// value is JSON whose grammar has been checked. Its text may not be UTF-8.
type value struct {
	text []byte
	rawjson.Traits
}

func (s *scanner) reset(input []byte) { *s = scanner{input: input} }

// tokenAfter returns the position of the first token from offset on.
func (s *scanner) tokenAfter(offset int) int {
	return len(s.input) - len(bytes.TrimLeft(s.input[offset:], whiteSpace+","))
}

// peek returns the position of the next byte that is not white space.
func (s *scanner) peek() int {
	i := s.offset
	for uint(i) < uint(len(s.input)) && s.input[i] <= ' ' && isSpace(s.input[i]) {
		i++
	}
	return i
}

// atEnd reports whether only white space is left.
func (s *scanner) atEnd() bool { return s.peek() == len(s.input) }

// take reads the delimiter if it comes next.
func (s *scanner) take(delimiter byte) bool {
	i := s.peek()
	if at(s.input, i) != delimiter {
		return false
	}
	s.offset, s.opened = i+1, false
	return true
}

// open reads the opener of an object or array if it comes next.
func (s *scanner) open(opener byte) bool {
	if !s.take(opener) {
		return false
	}
	s.opened = true
	s.depth++
	return true
}

// more reads up to the next member of the open object or array. If there is
// none, it reads the closer and returns false.
func (s *scanner) more(closer byte) (bool, error) {
	switch {
	case !s.opened && s.take(','):
		return true, nil
	case s.take(closer):
		s.depth--
		return false, nil
	case s.opened:
		return true, nil
	}
	return false, s.fault()
}

// name reads a member's name, which it returns in its quotes, and the colon.
func (s *scanner) name() ([]byte, error) {
	if start := s.peek(); at(s.input, start) == '"' {
		if end := new(rawjson.Traits).Scan(s.input, start, 0); end >= 0 {
			if s.offset = end; s.take(':') {
				return s.input[start:end], nil
			}
		}
	}
	return nil, s.fault()
}

// read reads the next value into v.
func (s *scanner) read(v *value) error {
	start := s.peek()
	v.Traits = rawjson.Traits{Depth: s.depth}
	end := v.Scan(s.input, start, s.depth)
	if end < 0 {
		return s.fault()
	}
	v.text, v.Depth = s.input[start:end], v.Depth-s.depth
	s.offset, s.opened = end, false
	return nil
}

var errRunTogether = errors.New("a number, true, false or null runs into other text")

// readTop reads the next value of a sequence. Unlike the grammar alone, it does
// not take 2024-01-02 or 007 for several numbers.
func (s *scanner) readTop(v *value) error {
	if err := s.read(v); err != nil {
		return err
	}
	if s.offset < len(s.input) && !isDelimited(v.text) && !isSpace(s.input[s.offset]) {
		return &jsontext.SyntacticError{ByteOffset: int64(s.offset), Err: errRunTogether}
	}
	return nil
}

// countValues returns how many values the input holds, up to any error.
func (s *scanner) countValues(input []byte) (n int, err error) {
	for s.reset(input); !s.atEnd(); n++ {
		if err := s.readTop(new(value)); err != nil {
			return n, err
		}
	}
	return n, nil
}

// unexpected is for a next value of the wrong kind. It returns complaint, unless
// what comes next is not even the start of a value.
func (s *scanner) unexpected(complaint error) error {
	if s.open('{') || s.open('[') {
		return complaint
	}
	return cmp.Or(s.read(new(value)), complaint)
}

// fault puts the input's first syntax error into words. The scanner only finds
// that there is one: jsontext, which is slower, tells where and why.
func (s *scanner) fault() error {
	d := jsontext.NewDecoder(bytes.NewBuffer(s.input), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for {
		if _, err := d.ReadValue(); errors.Is(err, io.EOF) {
			return &jsontext.SyntacticError{ByteOffset: int64(s.offset), Err: io.ErrUnexpectedEOF}
		} else if err != nil {
			return err
		}
	}
}
