package feed

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const readBytes = 64 << 10

// emit takes one record, and does not keep it.
type emit func(record []byte, at place) error

func split(r io.Reader, o Options, add emit) error {
	if o.Format == Binary {
		return splitBinary(r, o.MaxValueBytes, add)
	}
	text, err := asText(r)
	if err != nil {
		return err
	}
	if o.Format == Lines {
		return splitLines(text, o.MaxValueBytes, add)
	}
	return splitJSON(text, o, add)
}

// asText gives UTF-8, or converts from what a byte order mark says.
func asText(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(r, readBytes)
	first, err := buffered.Peek(1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if len(first) == 0 || first[0] < 0x80 {
		// BOMOverride would hold a pipe's first record until it had three bytes.
		return buffered, nil
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)), nil
}

func tooLong(at place, limit int) error {
	return fmt.Errorf("%v: the value is longer than --max-value-bytes, %d", at, limit)
}

func splitBinary(r io.Reader, limit int, add emit) error {
	value, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return err
	}
	if len(value) > limit {
		return tooLong(place{line: 1}, limit)
	}
	return add(value, place{line: 1})
}

// splitLines emits each line with its ending.
func splitLines(r io.Reader, limit int, add emit) error {
	lines := bufio.NewReaderSize(r, readBytes)
	var line []byte
	for at := (place{line: 1}); ; {
		part, err := lines.ReadSlice('\n')
		if line = append(line, part...); len(line) > limit {
			return tooLong(at, limit)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case errors.Is(err, io.EOF) && len(line) == 0:
			return nil
		case errors.Is(err, io.EOF):
			return add(line, at)
		case err != nil:
			return err
		}
		if err := add(line, at); err != nil {
			return err
		}
		line = line[:0]
		at.line++
	}
}
