package feed

import (
	"bufio"
	"bytes"
	"io"

	"github.com/millrace-mq/millrace/internal/textenc"
)

// joinedFilesReader reads JSON text that may have been joined from files that start with a byte order
// mark. It returns io.EOF at each mark outside a string, and nextFile then moves past the mark.
type joinedFilesReader struct {
	reader            *bufio.Reader
	lineBreaks        int // the number of line breaks that Read has returned
	inString, escaped bool
	atMark            bool
}

func (r *joinedFilesReader) Read(p []byte) (int, error) {
	const mark = textenc.ByteOrderMark
	next, err := r.reader.Peek(1)
	if err != nil || len(p) == 0 {
		return 0, err
	}
	if next[0] == mark[0] && !r.inString {
		// If this fails, the byte is passed on and the decoder refuses it.
		next, _ = r.reader.Peek(len(mark))
		if r.atMark = string(next) == mark; r.atMark {
			return 0, io.EOF
		}
	}
	text, _ := r.reader.Peek(min(len(p), r.reader.Buffered())) // cannot fail
	if i := bytes.IndexByte(text[1:], mark[0]); i >= 0 {
		text = text[:1+i]
	}
	r.track(text)
	return r.reader.Discard(copy(p, text))
}

// track notes the state after text. Only its last line matters, because no string spans lines.
func (r *joinedFilesReader) track(text []byte) {
	if last := bytes.LastIndexByte(text, '\n'); last >= 0 {
		r.lineBreaks += bytes.Count(text, []byte{'\n'})
		text, r.inString, r.escaped = text[last+1:], false, false
	}
	for _, c := range text {
		switch {
		case r.escaped:
			r.escaped = false
		case c == '"':
			r.inString = !r.inString
		case c == '\\':
			r.escaped = true
		}
	}
}

// nextFile reports whether another file follows. Call it after Read has returned io.EOF.
func (r *joinedFilesReader) nextFile() bool {
	if !r.atMark {
		return false
	}
	r.atMark = false
	_, _ = r.reader.Discard(len(textenc.ByteOrderMark)) // cannot fail, because Read has peeked at these bytes
	return true
}
