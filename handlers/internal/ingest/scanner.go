package ingest

import (
	"bytes"
	"cmp"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/internal/textenc"
	"github.com/millrace-mq/millrace/store/rawjson"
)

// jsonScanner reads JSON without copying it. The values that it returns are slices of its input,
// so they stay valid after later reads.
type jsonScanner struct {
	input  []byte
	offset int  // the position after the last token that was read
	opened bool // whether the last token opened an object or array
	depth  int  // the number of objects and arrays that are open
	// fileStart is the position after the last byte order mark between top-level values, or 0.
	fileStart int
}

// jsonValue is JSON text whose grammar has been checked. It may still contain invalid UTF-8.
type jsonValue struct {
	text []byte
	rawjson.Traits
}

func (s *jsonScanner) reset(input []byte) { *s = jsonScanner{input: input} }

// tokenPositionFrom returns the position of the first token from offset on.
func (s *jsonScanner) tokenPositionFrom(offset int) int {
	return len(s.input) - len(bytes.TrimLeft(s.input[offset:], whiteSpace+","))
}

// nextTokenPosition returns the position of the next byte that is not white space.
func (s *jsonScanner) nextTokenPosition() int {
	i := s.offset
	for uint(i) < uint(len(s.input)) && s.input[i] <= ' ' && isSpace(s.input[i]) {
		i++
	}
	return i
}

// atEnd moves to the next top-level value, and reports whether there is none. Besides white space, it
// passes byte order marks, which stand between values where files were joined.
func (s *jsonScanner) atEnd() bool {
	for s.offset = s.nextTokenPosition(); s.atByteOrderMark(); s.offset = s.nextTokenPosition() {
		s.offset += len(textenc.ByteOrderMark)
		s.fileStart = s.offset
	}
	return s.offset == len(s.input)
}

func (s *jsonScanner) atByteOrderMark() bool {
	return hasPrefix(s.input[s.offset:], textenc.ByteOrderMark)
}

// consume reads delimiter and returns true if it is the next token.
func (s *jsonScanner) consume(delimiter byte) bool {
	i := s.nextTokenPosition()
	if byteAt(s.input, i) != delimiter {
		return false
	}
	s.offset, s.opened = i+1, false
	return true
}

// consumeOpener reads opener, which is '{' or '[', and returns true if it is the next token.
func (s *jsonScanner) consumeOpener(opener byte) bool {
	if !s.consume(opener) {
		return false
	}
	s.opened = true
	s.depth++
	return true
}

// consumeCommaOrCloser reports whether the open object or array has another member, and reads the comma
// before that member. If there is none, it reads closer, which is '}' or ']'.
func (s *jsonScanner) consumeCommaOrCloser(closer byte) (bool, error) {
	switch {
	case !s.opened && s.consume(','):
		return true, nil
	case s.consume(closer):
		s.depth--
		return false, nil
	case s.opened:
		return true, nil
	}
	return false, s.syntaxError()
}

// readMemberName reads a member's name and the colon after it. The returned name includes its quotes.
func (s *jsonScanner) readMemberName() ([]byte, error) {
	if start := s.nextTokenPosition(); byteAt(s.input, start) == '"' {
		if end := new(rawjson.Traits).Scan(s.input, start, 0); end >= 0 {
			if s.offset = end; s.consume(':') {
				return s.input[start:end], nil
			}
		}
	}
	return nil, s.syntaxError()
}

// consumeName reads token, which is a quoted name and a colon, if the input continues with
// exactly that text. It returns the name without quotes, or nil if it read nothing.
func (s *jsonScanner) consumeName(token string) []byte {
	rest := s.input[s.offset:]
	if len(rest) < len(token) || string(rest[:len(token)]) != token {
		return nil
	}
	s.offset, s.opened = s.offset+len(token), false
	return rest[1 : len(token)-len(`":`)]
}

// read reads the next value into v.
func (s *jsonScanner) read(v *jsonValue) error {
	start := s.nextTokenPosition()
	v.Traits = rawjson.Traits{Depth: s.depth}
	end := v.Scan(s.input, start, s.depth)
	if end < 0 {
		return s.syntaxError()
	}
	v.text, v.Depth = s.input[start:end], v.Depth-s.depth
	s.offset, s.opened = end, false
	return nil
}

var errMissingSeparator = errors.New("a number, true, false or null runs into other text")

// readTopLevel reads the next value in a sequence of top-level values. A number or literal
// must be followed by white space, so that text such as 2024-01-02 or 007 is an error and is
// not read as several numbers.
func (s *jsonScanner) readTopLevel(v *jsonValue) error {
	if err := s.read(v); err != nil {
		return err
	}
	if s.offset < len(s.input) && !isStringOrContainer(v.text) && !isSpace(s.input[s.offset]) && !s.atByteOrderMark() {
		return &jsontext.SyntacticError{ByteOffset: int64(s.offset), Err: errMissingSeparator}
	}
	return nil
}

// countValues returns the number of top-level values in input. After a syntax error, it
// returns the error and the number of values before it.
func (s *jsonScanner) countValues(input []byte) (n int, err error) {
	for s.reset(input); !s.atEnd(); n++ {
		if err := s.readTopLevel(new(jsonValue)); err != nil {
			return n, err
		}
	}
	return n, nil
}

// wrongTypeOrSyntaxError returns the error for a next value that has the wrong type. That is
// wrongKind, unless the input is not JSON at this position, in which case it is the syntax error.
func (s *jsonScanner) wrongTypeOrSyntaxError(wrongKind error) error {
	if s.consumeOpener('{') || s.consumeOpener('[') {
		return wrongKind
	}
	return cmp.Or(s.read(new(jsonValue)), wrongKind)
}

// syntaxError describes the first syntax error in the input. The scanner only detects that
// there is an error, so this method parses the input again with the slower jsontext library,
// which gives the position and the cause.
func (s *jsonScanner) syntaxError() error {
	d := jsontext.NewDecoder(bytes.NewBuffer(s.input[s.fileStart:]), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for {
		if _, err := d.ReadValue(); errors.Is(err, io.EOF) {
			return &jsontext.SyntacticError{ByteOffset: int64(s.offset), Err: io.ErrUnexpectedEOF}
		} else if err != nil {
			if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
				syntax.ByteOffset += int64(s.fileStart)
			}
			return err
		}
	}
}
