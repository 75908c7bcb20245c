package ingest

import (
	"bytes"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

var (
	// lenient takes all of JSON's grammar, repeated names and escapes of lone
	// surrogates included. That also turns off the check for UTF-8, which is
	// made for each value instead.
	lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
	// strict takes unique names and valid Unicode only.
	strict []jsontext.Options
)

// scanner reads JSON in place: the values that it returns are slices of its
// input, and stay valid as it goes on.
type scanner struct {
	jsontext.Decoder
	input  []byte
	source bytes.Buffer
}

func (s *scanner) reset(input []byte, options []jsontext.Options) {
	s.input, s.source = input, *bytes.NewBuffer(input)
	s.Reset(&s.source, options...)
}

// offset returns the position after the last token read.
func (s *scanner) offset() int { return int(s.InputOffset()) }

// tokenAfter returns the position of the first token from offset on.
func (s *scanner) tokenAfter(offset int) int {
	return len(s.input) - len(bytes.TrimLeft(s.input[offset:], whiteSpace+","))
}

// atEnd reports whether only white space is left.
func (s *scanner) atEnd() bool { return isBlank(s.input[s.offset():]) }

// more reports whether the open object or array, which closer ends, has
// another member. If not, it reads the closer. An error in the input counts
// as a member, so that reading it reports the error.
func (s *scanner) more(closer jsontext.Kind) (bool, error) {
	if s.PeekKind() != closer {
		return true, nil
	}
	_, err := s.ReadToken()
	return false, err
}

var errRunTogether = errors.New("a number, true, false or null runs into other text")

// topValue reads the next value of a sequence. Unlike the decoder alone, it
// does not take 2024-01-02 or 007 for several numbers.
func (s *scanner) topValue() (jsontext.Value, error) {
	v, err := s.ReadValue()
	if err != nil {
		return nil, err
	}
	if end := s.offset(); end < len(s.input) && !isDelimited(v) && !isSpace(s.input[end]) {
		return nil, &jsontext.SyntacticError{ByteOffset: int64(end), Err: errRunTogether}
	}
	return v, nil
}

// countValues returns how many values the input holds, up to any error.
func (s *scanner) countValues(input []byte) (int, error) {
	s.reset(input, lenient)
	for n := 0; ; n++ {
		if _, err := s.topValue(); errors.Is(err, io.EOF) {
			return n, nil
		} else if err != nil {
			return n, err
		}
	}
}
