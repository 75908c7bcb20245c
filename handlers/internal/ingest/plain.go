package ingest

import (
	"github.com/millrace-mq/millrace/store"
	"github.com/millrace-mq/millrace/store/rawjson"
)

// maxSequenceDigits is the length of the longest sequence that cannot overflow an int64.
const maxSequenceDigits = 18

// plainRecord is the form in which programs send most records. It has a value, and perhaps a key, or a
// source with a sequence. Its names, key and source are ASCII without escapes, and it has no white
// space outside its value. Reading it takes fewer steps than readFields needs for any record.
type plainRecord struct {
	key, source, value []byte // nil if the record lacks the field
	valueTraits        rawjson.Traits
	sequence           int64 // negative if the record has none
}

// readPlainRecord reads the next record if it is a valid JSON object in the plain form. Otherwise it
// reads nothing and returns false.
func (s *jsonScanner) readPlainRecord(p *plainRecord) bool {
	b, i, depth := s.input, s.nextTokenPosition(), s.depth+1
	p.sequence = -1
	for separator := byte('{'); byteAt(b, i) == separator; separator = ',' {
		switch rest := b[i+1:]; {
		case p.value == nil && hasPrefix(rest, `"value":`):
			start := i + len(`,"value":`)
			if i = p.valueTraits.Scan(b, start, depth); i < 0 {
				return false
			}
			p.value, p.valueTraits.Depth = b[start:i], max(p.valueTraits.Depth-depth, 0)
		case p.key == nil && hasPrefix(rest, `"key":"`):
			p.key, i = plainText(b, i+len(`,"key":"`))
		case p.source == nil && hasPrefix(rest, `"source":"`):
			p.source, i = plainText(b, i+len(`,"source":"`))
		case p.sequence < 0 && hasPrefix(rest, `"sequence":`):
			p.sequence, i = plainSequence(b, i+len(`,"sequence":`))
		default:
			return false
		}
	}
	if byteAt(b, i) != '}' || p.value == nil || (p.source == nil) != (p.sequence < 0) {
		return false
	}
	s.offset, s.opened = i+1, false
	return true
}

func hasPrefix(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}

// plainText returns the text from b[start] to the end of its string, and the index after the
// closing quote. That index is -1 if the text would need decoding.
func plainText(b []byte, start int) (text []byte, next int) {
	if end := rawjson.PlainEnd(b, start); byteAt(b, end) == '"' {
		return b[start:end], end + 1
	}
	return nil, -1
}

// plainSequence returns the number that the digits at b[start] form, and the index after them. That
// index is -1 if there are none or too many, or if they have a leading zero.
func plainSequence(b []byte, start int) (sequence int64, next int) {
	for next = start; byteAt(b, next)-'0' <= 9; next++ {
		sequence = 10*sequence + int64(b[next]-'0')
	}
	if digits := next - start; digits == 0 || digits > maxSequenceDigits || digits > 1 && b[start] == '0' {
		return 0, -1
	}
	return sequence, next
}

func (r *Request) addPlainRecord(p *plainRecord) error {
	r.beginRecord()
	if err := r.setValue(p.value, p.valueTraits); err != nil {
		return err
	}
	if p.key != nil {
		r.record.KeyKind, r.record.Key = store.TextKey, p.key
	}
	if p.source != nil {
		if err := r.setSource(p.source, p.sequence); err != nil {
			return err
		}
	}
	return r.addRecordToBatch(r.target.Partition)
}
