package feed

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

var (
	errTooLong          = errors.New("value too long")
	errMissingSeparator = errors.New("a number, true, false or null runs into other text")
)

// splitJSON calls add for each top-level JSON value. With o.Split and an input that is a
// single array, it calls add for each element instead. Each value is passed as one line. Files
// that were joined with their byte order marks are split one by one.
func splitJSON(r io.Reader, o Options, add emitRecordFunc) error {
	files := &joinedFilesReader{reader: bufio.NewReaderSize(r, readBytes)}
	for {
		if err := splitJSONFile(files, files.lineBreaks, o, add); err != nil || !files.nextFile() {
			return err
		}
	}
}

func splitJSONFile(r io.Reader, linesBefore int, o Options, add emitRecordFunc) error {
	array := false
	if o.Split {
		var err error
		if array, r, err = isSingleArray(r, o.MaxValueBytes); err != nil {
			return err
		}
	}
	s := newJSONScanner(r, o.MaxValueBytes)
	s.source.droppedBreaks = linesBefore
	if array {
		return s.emitArrayElements(add)
	}
	return s.emitTopLevelValues(add)
}

// isSingleArray reports whether the input is exactly one JSON array. It reads ahead, so it also
// returns a reader that yields the whole input again. An array that is longer than maxValueBytes
// counts as single, because it is too long to be stored as one value.
func isSingleArray(r io.Reader, maxValueBytes int) (bool, io.Reader, error) {
	var seen bytes.Buffer
	s := newJSONScanner(io.TeeReader(r, &seen), maxValueBytes)
	single := s.decoder.PeekKind() == '['
	if single && s.decoder.SkipValue() == nil {
		_, err := s.decoder.ReadToken()
		single = errors.Is(err, io.EOF)
	}
	switch err := s.source.err; {
	case errors.Is(err, io.EOF):
		return single, &seen, nil
	case err == nil || errors.Is(err, errTooLong):
		return single, io.MultiReader(&seen, r), nil
	default:
		return false, nil, err
	}
}

// jsonScanner reads JSON values and tracks the line on which each starts.
type jsonScanner struct {
	source  *lineTrackingReader
	decoder *jsontext.Decoder
	limit   int
	element int
}

func newJSONScanner(r io.Reader, maxValueBytes int) *jsonScanner {
	source := &lineTrackingReader{reader: r, maxOffset: int64(maxValueBytes)}
	// This decoder accepts duplicate member names and invalid UTF-8, and leaves their validation
	// to the broker.
	decoder := jsontext.NewDecoder(source, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	return &jsonScanner{source: source, decoder: decoder, limit: maxValueBytes}
}

func (s *jsonScanner) emitTopLevelValues(add emitRecordFunc) error {
	for {
		value, at, err := s.nextValue()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && s.lacksSeparator(value) {
			err = &jsontext.SyntacticError{ByteOffset: s.decoder.InputOffset(), Err: errMissingSeparator}
		}
		if err != nil {
			return s.errorWithPosition(err)
		}
		if err := add(value, at); err != nil {
			return err
		}
	}
}

// lacksSeparator reports whether value is a number or literal that is directly followed by
// other text. Without this check, 2026-01-31 or 007 would be read as several numbers.
func (s *jsonScanner) lacksSeparator(value jsontext.Value) bool {
	after := s.decoder.UnreadBuffer()
	return len(after) > 0 && after[0] > ' ' && !strings.ContainsRune(`"[{`, rune(value[0]))
}

func (s *jsonScanner) emitArrayElements(add emitRecordFunc) error {
	if _, err := s.decoder.ReadToken(); err != nil {
		return s.errorWithPosition(err)
	}
	for s.decoder.PeekKind() != ']' {
		s.element++
		value, at, err := s.nextValue()
		if err != nil {
			return s.errorWithPosition(err)
		}
		if err := add(value, at); err != nil {
			return err
		}
	}
	s.element = 0
	if _, err := s.decoder.ReadToken(); err != nil {
		return s.errorWithPosition(err)
	}
	switch _, err := s.decoder.ReadToken(); {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return s.errorWithPosition(err)
	}
	return fmt.Errorf("%v: more follows an array that is longer than --max-value-bytes, %d", s.positionOf(s.decoder.InputOffset()), s.limit)
}

// nextValue returns the next JSON value and its position in the input. The value is valid until the
// next call.
func (s *jsonScanner) nextValue() (jsontext.Value, inputPosition, error) {
	value, err := s.decoder.ReadValue()
	if err != nil {
		return nil, inputPosition{}, err
	}
	end := s.decoder.InputOffset()
	s.source.maxOffset = end + int64(s.limit)
	at := s.positionOf(end - int64(len(value)))
	if bytes.IndexByte(value, '\n') >= 0 {
		value = value.Clone()
		err = value.Compact()
	}
	return value, at, err
}

func (s *jsonScanner) positionOf(offset int64) inputPosition {
	return inputPosition{line: s.source.lineAt(offset), element: s.element}
}

// errorWithPosition turns a decoder's error into a message for the user that names the position.
func (s *jsonScanner) errorWithPosition(err error) error {
	if errors.Is(err, errTooLong) {
		unread := s.decoder.UnreadBuffer()
		gap := len(unread) - len(bytes.TrimLeft(unread, ", \t\r\n"))
		return valueTooLongError(s.positionOf(s.decoder.InputOffset()+int64(gap)), s.limit)
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("%v: not JSON: %w; for other input, give --format lines or --format binary", s.positionOf(syntax.ByteOffset), syntax.Err)
	}
	if s.source.err != nil {
		return s.source.err
	}
	return err
}

// lineTrackingReader is the decoder's input. It records the offsets of line breaks, so that offsets
// can be turned into line numbers, and it limits how far the decoder reads ahead.
type lineTrackingReader struct {
	reader        io.Reader
	maxOffset     int64 // a read that starts after this offset fails with errTooLong
	offset        int64
	droppedBreaks int     // the number of line breaks that lineAt has removed from breaks
	breaks        []int64 // the offsets of the remaining line breaks
	err           error   // the first error, which every later Read returns too
}

func (r *lineTrackingReader) Read(p []byte) (n int, err error) {
	if r.err == nil && r.offset > r.maxOffset {
		r.err = errTooLong
	}
	if r.err != nil {
		return 0, r.err
	}
	n, r.err = r.reader.Read(p[:min(int64(len(p)), r.maxOffset+1-r.offset)])
	for line := range bytes.Lines(p[:n]) {
		if r.offset += int64(len(line)); line[len(line)-1] == '\n' {
			r.breaks = append(r.breaks, r.offset-1)
		}
	}
	return n, r.err
}

// lineAt returns the number of the line that contains offset. Successive calls must not pass a
// smaller offset.
func (r *lineTrackingReader) lineAt(offset int64) int {
	for len(r.breaks) > 0 && r.breaks[0] < offset {
		r.breaks = r.breaks[1:]
		r.droppedBreaks++
	}
	return r.droppedBreaks + 1
}
