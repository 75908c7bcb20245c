package feed

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/internal/textenc"
	"github.com/millrace-mq/millrace/internal/timetext"
	"github.com/millrace-mq/millrace/store/rawjson"
)

// A record's sequence is its number in the input, counted from 1, times checksumRange, plus a
// checksum of all records up to and including it. So the marks that a topic keeps say both how
// far an earlier run got and what it sent. Topics store these sequences, so the bytes that the
// checksum covers must never change.
const checksumRange = 1_000_000

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func recordNumber(sequence int64) int64 { return sequence / checksumRange }

// sequencer turns the pieces of an input into whole records with a source and a sequence. The
// broker's route for bare values has no sequences, so the sequencer does that route's work of
// quoting lines and finding keys.
//
// A sequence depends only on the records, and not on batches, white space, line endings, blank
// lines or the input's encoding.
type sequencer struct {
	opts         Options
	sourceFields []byte // the text between a record's other fields and its sequence
	count        int64
	checksum     uint32
	// These say whether the latest value lacked the key field or the timestamp field.
	lacksKey, lacksTimestamp bool

	line, value, scratch []byte
}

// newSequencer returns a sequencer for a topic with the given number of partitions. The checksum
// starts with what decides a record's partition besides the record itself, because a mark protects
// only the records that go to its partition again.
func newSequencer(o Options, partitions int) *sequencer {
	placement := fmt.Sprintf("%d partitions", partitions)
	if o.Values.Partition != nil {
		placement = fmt.Sprintf("partition %d", *o.Values.Partition)
	}
	fields, _ := jsontext.AppendQuote([]byte(`"source":`), o.Source) // the broker refuses a name that is not ASCII
	return &sequencer{opts: o, sourceFields: append(fields, `,"sequence":`...), checksum: crc32.Checksum([]byte(placement), castagnoli)}
}

// emitTo returns a function that takes the pieces of an input, and calls emit with their records.
func (s *sequencer) emitTo(emit emitRecordFunc) emitRecordFunc {
	return func(piece []byte, at inputPosition) error {
		if s.opts.Format == Lines {
			if at.line == 1 && hasOnlyCRLineBreaks(piece) {
				return fmt.Errorf("%v: the text has CR but no LF, so it could be one line or several; end each line with LF or CRLF", at)
			}
			if piece = bytes.TrimSuffix(bytes.TrimSuffix(textenc.TrimByteOrderMarks(piece), []byte("\n")), []byte("\r")); len(piece) == 0 {
				return nil
			}
		}
		line, err := s.appendOpenRecord(s.line[:0], piece)
		if err != nil {
			return fmt.Errorf("%v: %w", at, err)
		}
		s.count++
		s.checksum = crc32.Update(s.checksum, castagnoli, line)
		at.sequence = s.count*checksumRange + int64(s.checksum%checksumRange)
		at.lacksKey, at.lacksTimestamp = s.lacksKey, s.lacksTimestamp
		s.line = append(strconv.AppendInt(append(line, s.sourceFields...), at.sequence, 10), '}')
		return emit(s.line, at)
	}
}

func hasOnlyCRLineBreaks(line []byte) bool {
	return !bytes.HasSuffix(line, []byte("\n")) && bytes.Contains(bytes.TrimSuffix(line, []byte("\r")), []byte("\r"))
}

// appendOpenRecord appends a piece as a compact JSON object that is ready for another field: it
// lacks the closing brace, and each field is followed by a comma.
func (s *sequencer) appendOpenRecord(line, piece []byte) (_ []byte, err error) {
	switch s.opts.Format {
	case Records:
		if piece[0] != '{' {
			return nil, errors.New(`not a JSON object; under --format records, a record is {"key":"k","value":…}`)
		}
		if line = rawjson.AppendCompact(line, piece); len(line) == len("{}") {
			return line[:1], nil
		}
		return append(line[:len(line)-1], ','), nil
	case Binary:
		line = append(base64.StdEncoding.AppendEncode(append(line, `{"value_base64":"`...), piece), '"')
	case Lines:
		if line, err = jsontext.AppendQuote(append(line, `{"value":`...), piece); err != nil {
			return nil, errors.New("not valid UTF-8 text; name its charset with --encoding, or use --format binary for raw bytes")
		}
	case JSON:
		s.value = rawjson.AppendCompact(s.value[:0], piece)
		line = append(append(line, `{"value":`...), s.value...)
		if line, err = s.appendTimestampFromValue(line); err != nil {
			return nil, err
		}
		line = s.appendKeyFromValue(line)
	}
	if key := s.opts.Values.Key; key != nil {
		if line, err = jsontext.AppendQuote(append(line, `,"key":`...), *key); err != nil {
			return nil, errors.New("--key is not valid UTF-8 text")
		}
	}
	return append(line, ','), nil
}

// appendKeyFromValue appends the field key, if s.value has the key field.
func (s *sequencer) appendKeyFromValue(line []byte) []byte {
	path := s.opts.Values.KeyField
	key := s.partOfValue(path)
	if s.lacksKey = path != "" && key == nil; key != nil {
		return append(append(line, `,"key":`...), key...)
	}
	return line
}

// appendTimestampFromValue appends the field timestamp, if s.value has the timestamp field. It converts
// the time to milliseconds, because the broker stores a record's own timestamp as it is given.
func (s *sequencer) appendTimestampFromValue(line []byte) ([]byte, error) {
	path := s.opts.Values.TimestampField
	text := s.partOfValue(path)
	if s.lacksTimestamp = path != "" && text == nil; text == nil {
		return line, nil
	}
	if text[0] == '"' {
		text = rawjson.Unquote(text, &s.scratch)
	}
	ms, err := timetext.ParseEventTime(text)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return strconv.AppendInt(append(line, `,"timestamp":`...), ms, 10), nil
}

// partOfValue returns the part of s.value at path, or nil if there is none or path is empty.
func (s *sequencer) partOfValue(path string) []byte {
	if path == "" {
		return nil
	}
	return rawjson.AtDottedPath(s.value, path, &s.scratch)
}
