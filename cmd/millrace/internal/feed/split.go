package feed

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

const readBytes = 64 << 10

// emitRecordFunc receives one record and its position in the input. It must not keep a reference to
// record.
type emitRecordFunc func(record []byte, at inputPosition) error

func splitIntoRecords(r io.Reader, o Options, add emitRecordFunc) error {
	if o.Format == Binary {
		return emitWholeInput(r, o.MaxValueBytes, add)
	}
	text, err := asUTF8(r, o.Charset)
	if err != nil {
		return err
	}
	if o.WholeLines {
		text = &wholeLinesReader{reader: text, maxLineBytes: o.MaxValueBytes}
	}
	if o.Format == Lines {
		return splitLines(text, o.MaxValueBytes, add)
	}
	return splitJSON(text, o, add)
}

// wholeLinesReader holds each line back until its line break has been read. It never returns a
// last line that has none.
type wholeLinesReader struct {
	reader       io.Reader
	maxLineBytes int
	buffer       bytes.Buffer
	wholeBytes   int   // how much of the buffer is whole lines
	err          error // returned once the whole lines have been read
}

func (r *wholeLinesReader) Read(p []byte) (int, error) {
	for r.wholeBytes == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.buffer.Grow(readBytes)
		read := r.buffer.AvailableBuffer()[:readBytes]
		n, err := r.reader.Read(read)
		if last := bytes.LastIndexByte(read[:n], '\n'); last >= 0 {
			r.wholeBytes = r.buffer.Len() + last + 1
		}
		r.buffer.Write(read[:n])
		if r.err = err; r.buffer.Len()-r.wholeBytes > r.maxLineBytes {
			r.err = fmt.Errorf("under --whole-lines, a line may not be longer than --max-value-bytes, %d", r.maxLineBytes)
		}
	}
	n, err := r.buffer.Read(p[:min(len(p), r.wholeBytes)])
	r.wholeBytes -= n
	return n, err
}

func valueTooLongError(at inputPosition, maxValueBytes int) error {
	return fmt.Errorf("%v: the value is longer than --max-value-bytes, %d", at, maxValueBytes)
}

func emitWholeInput(r io.Reader, maxValueBytes int, add emitRecordFunc) error {
	value, err := io.ReadAll(io.LimitReader(r, int64(maxValueBytes)+1))
	if err != nil {
		return err
	}
	if len(value) > maxValueBytes {
		return valueTooLongError(inputPosition{line: 1}, maxValueBytes)
	}
	return add(value, inputPosition{line: 1})
}

// splitLines calls add for each line, including its line ending.
func splitLines(r io.Reader, maxValueBytes int, add emitRecordFunc) error {
	lines := bufio.NewReaderSize(r, readBytes)
	var line []byte
	for at := (inputPosition{line: 1}); ; {
		part, err := lines.ReadSlice('\n')
		if line = append(line, part...); len(line) > maxValueBytes {
			return valueTooLongError(at, maxValueBytes)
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
