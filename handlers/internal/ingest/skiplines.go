package ingest

import (
	"bytes"
	"fmt"

	"github.com/millrace-mq/millrace/internal/textenc"
)

// whyNotOneValuePerLine decides whether a body with a JSON syntax error may be
// read line by line. It returns "" if so, and otherwise the reason why not.
// split is the value of the Split option.
//
// A line that is valid JSON may still be a part of a value that spans several
// lines, and such a part must never be stored. An unfinished line alone does
// not prove that a value spans lines, because log lines are often truncated.
// The body is therefore refused when a later line continues or closes a value.
func (r *Request) whyNotOneValuePerLine(split bool) (reason string) {
	var (
		layout multilineDetector
		valid  int // the number of lines that are valid JSON
		arrays int // the number of valid lines that are arrays
		first  = true
		number int
	)
	for line := range bytes.Lines(r.body) {
		number++
		if line = bytes.TrimRight(textenc.TrimByteOrderMarks(line), whiteSpace); len(line) == 0 {
			continue
		}
		isArray := trimSpace(line)[0] == '['
		count, err := r.scanner.countValues(line)
		if layout.continuesValue(line, err == nil) {
			return fmt.Sprintf("line %d is a part of a longer value", number)
		}
		if err != nil && count > 0 && startsWithTwoValues(&r.scanner, line) {
			return fmt.Sprintf("line %d holds several values", number)
		}
		if first && layout.unclosed && (split && isArray || len(trimSpace(line)) == 1) {
			return "the body is one value on several lines"
		}
		if err == nil {
			valid++
			if isArray {
				arrays++
			}
		}
		first = false
	}
	switch {
	case valid == 0:
		return "no line is valid JSON"
	case split && valid == 1 && arrays == 1:
		return "the body is one array with other text around it"
	}
	return ""
}

// startsWithTwoValues reports whether line starts with a whole object or array
// that is followed by the start of another.
func startsWithTwoValues(s *jsonScanner, line []byte) bool {
	var v jsonValue
	s.reset(line)
	return s.read(&v) == nil && isContainer(v.text) && (s.consumeOpener('{') || s.consumeOpener('['))
}

// multilineDetector remembers what the invalid lines of a body have left unfinished.
type multilineDetector struct {
	// unclosed is true once a line has left an object or array open.
	unclosed bool
	// inString is true if the latest line that left a value open ended inside a
	// string. validSince is true if a valid line has followed that line.
	inString, validSince bool
	// expectedStart is set if the previous line stopped where a member or an
	// element could follow. It holds that line's indentation and first byte. A
	// next line that starts in the same way is taken as the next record.
	expectedStart []byte
}

// continuesValue reports whether line belongs to a value that began on an
// earlier line, or is an element of a list. The caller passes each line that is
// not blank, in order and without trailing white space.
func (l *multilineDetector) continuesValue(line []byte, isValidJSON bool) bool {
	if !bytes.HasPrefix(line, l.expectedStart) {
		return true
	}
	l.expectedStart = nil
	if isValidJSON {
		l.validSince = true
		return false
	}
	text := trimSpace(line)
	b := countBrackets(text, false)
	if text[0] == '}' || text[0] == ']' || l.unclosed && text[0] == ',' {
		return true
	}
	if l.unclosed && b.closesOuter && (!l.inString || l.validSince) {
		return true
	}
	if l.inString && l.validSince { // a string with raw line breaks may end on this line
		if rest := countBrackets(text, true); !rest.inString && rest.closesOuter {
			return true
		}
	}
	last := text[len(text)-1]
	if b.depth == 0 && !b.inString && last == ',' && isStringOrContainer(text) && bytes.IndexByte([]byte(`}]"`), byteAt(text, len(text)-2)) >= 0 {
		return true
	}
	if b.depth > 0 {
		l.unclosed, l.inString, l.validSince = true, b.inString, false
		if !b.inString && bytes.IndexByte([]byte("{[,:"), last) >= 0 && isStringOrContainer(text) {
			l.expectedStart = line[:len(line)-len(text)+1]
		}
	}
	return false
}

// bracketCounts describes the brackets and braces of one line, outside its strings.
type bracketCounts struct {
	depth       int  // how many brackets the line leaves open
	closesOuter bool // whether the line closes a bracket that it did not open
	inString    bool // whether the line ends inside a string
}

// countBrackets reads a line that need not be valid JSON. inString says whether
// the line starts inside a string.
func countBrackets(line []byte, inString bool) bracketCounts {
	b := bracketCounts{inString: inString}
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '"':
			b.inString = !b.inString
		case b.inString && c == '\\':
			i++
		case b.inString:
		case c == '{' || c == '[':
			b.depth++
		case (c == '}' || c == ']') && b.depth > 0:
			b.depth--
		case c == '}' || c == ']':
			b.closesOuter = true
		}
	}
	return b
}
