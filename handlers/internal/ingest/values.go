package ingest

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/internal/textenc"
	"github.com/millrace-mq/millrace/internal/timetext"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
	"github.com/millrace-mq/millrace/store/rawjson"
)

// ValueOptions holds the options for a body of bare values, which are values without the other
// fields of a record.
type ValueOptions struct {
	// Key is the key of every record that gets none from KeyField. Nil means no key.
	Key []byte
	// Headers are the headers of every record, as a compact JSON object. Nil means none.
	Headers []byte
	// KeyField and TimestampField are dotted paths into a JSON value, or "".
	KeyField, TimestampField string
	// Split makes a record of each element of a body that is a single array.
	Split bool
	// SkipInvalid skips values that are invalid, too large or refused by Target.Check, instead of failing the request.
	SkipInvalid bool
}

// DecodeTextLines makes a JSON string of each line that is not empty. It leaves out a byte order mark
// at the start of a line.
func (r *Request) DecodeTextLines(body []byte, o *ValueOptions) error {
	// Text whose only line breaks are CRs is ambiguous, so it is refused. Under SkipInvalid it
	// is stored as one line instead, provided that it fits in a record.
	if hasOnlyCRLineBreaks(body) && (!o.SkipInvalid || !r.fitsOneRecord(body, o)) {
		return errInvalid("line 1: the text has CR but no LF, so it could be one line or several; " +
			"end each line with LF or CRLF, or use format=binary")
	}
	r.beginDecoding(body)
	defer r.endDecoding()
	offset := 0
	for line := range bytes.Lines(body) {
		text := bytes.TrimSuffix(bytes.TrimSuffix(textenc.TrimByteOrderMarks(line), []byte{'\n'}), []byte{'\r'})
		if len(text) > 0 {
			if err := r.skipOrFail(r.addString(text, o), offset, o); err != nil {
				return err
			}
		}
		offset += len(line)
	}
	return nil
}

// fitsOneRecord reports whether text could be stored as a single JSON string.
func (r *Request) fitsOneRecord(text []byte, o *ValueOptions) bool {
	if len(text) > r.target.MaxRecordBytes {
		return false
	}
	var err error
	r.value, err = jsontext.AppendQuote(r.value[:0], text)
	return err == nil && len(o.Key)+len(o.Headers)+len(r.value) <= r.target.MaxRecordBytes
}

func hasOnlyCRLineBreaks(text []byte) bool {
	return bytes.IndexByte(text, '\n') < 0 && bytes.IndexByte(bytes.TrimSuffix(text, []byte{'\r'}), '\r') >= 0
}

// DecodeJSONValues makes a record of each top-level JSON value. A byte order mark between values
// starts another file, so under Split an array that is such a whole file is split too.
func (r *Request) DecodeJSONValues(body []byte, o *ValueOptions) error {
	r.beginDecoding(body)
	defer r.endDecoding()
	mayBeArray := o.Split && bytes.HasPrefix(trimSpace(body), []byte{'['})
	if !mayBeArray && !o.SkipInvalid {
		return r.addTopLevelValues(body, 0, o)
	}
	switch count, err := r.scanner.countValues(body); {
	case err == nil && count == 1 && mayBeArray:
		return r.addElements(body, 0, o)
	case err == nil:
		return r.addTopLevelValues(body, 0, o)
	default:
		offset, hint := r.scanner.tokenPositionFrom(r.scanner.offset), notJSONHint(body)
		if o.SkipInvalid {
			reason := r.whyNotOneValuePerLine(o.Split)
			if reason == "" {
				return r.addValidLines(o)
			}
			hint = "on_invalid=skip needs one value a line, but " + reason + "; " + hint
		}
		return r.withBodyLine(err, "", offset, hint)
	}
}

// addTopLevelValues adds each top-level JSON value in part. base is the offset of part in the body.
func (r *Request) addTopLevelValues(part []byte, base int, o *ValueOptions) error {
	s := &r.scanner
	for s.reset(part); !s.atEnd(); {
		start := s.offset
		var v jsonValue
		if err := s.readTopLevel(&v); err != nil {
			return r.withBodyLine(err, "", base+s.tokenPositionFrom(start), notJSONHint(r.body))
		}
		var err error
		if offset := base + s.offset - len(v.text); o.Split && v.text[0] == '[' && isWholeFile(r.body, offset, base+s.offset) {
			err = r.addElements(v.text, offset, o)
		} else {
			err = r.addJSON(v, offset, o)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isWholeFile reports whether body[start:end] is all of one file, in a body that was joined from files
// that start with a byte order mark.
func isWholeFile(body []byte, start, end int) bool {
	before, after, mark := bytes.TrimRight(body[:start], whiteSpace), trimSpace(body[end:]), []byte(textenc.ByteOrderMark)
	return (len(before) == 0 || bytes.HasSuffix(before, mark)) && (len(after) == 0 || bytes.HasPrefix(after, mark))
}

// addElements adds the elements of text that is known to be one array. base is its offset in the body.
func (r *Request) addElements(array []byte, base int, o *ValueOptions) error {
	s := jsonScanner{input: array}
	for s.consumeOpener('['); ; {
		if hasNext, err := s.consumeCommaOrCloser(']'); !hasNext {
			return err
		}
		var v jsonValue
		if err := s.read(&v); err != nil {
			return err
		}
		if err := r.addJSON(v, base+s.offset-len(v.text), o); err != nil {
			return err
		}
	}
}

// addValidLines adds each line that is valid JSON on its own, and skips the other lines.
func (r *Request) addValidLines(o *ValueOptions) error {
	offset := 0
	for line := range bytes.Lines(r.body) {
		_, err := r.scanner.countValues(line)
		if err == nil {
			err = r.addTopLevelValues(line, offset, o)
		} else {
			err = r.skip(apierr.InvalidRequest, describeSyntaxError(err, line), offset)
		}
		if err != nil {
			return err
		}
		offset += len(line)
	}
	return nil
}

// addJSON adds v as a record, or passes its error to skipOrFail. offset is the position of v
// in the body.
func (r *Request) addJSON(v jsonValue, offset int, o *ValueOptions) error {
	r.beginBareValue(o)
	err := r.setValue(v.text, v.Traits)
	var missing missingFields
	if err == nil && o.KeyField != "" {
		if key := rawjson.AtDottedPath(r.record.Value, o.KeyField, &r.text); key != nil {
			err = r.setKey(o.KeyField, key)
		} else {
			missing.key = 1
		}
	}
	if err == nil && o.TimestampField != "" {
		if timestamp := rawjson.AtDottedPath(r.record.Value, o.TimestampField, &r.text); timestamp != nil {
			err = r.setTimestamp(o.TimestampField, timestamp, timetext.ParseEventTime)
		} else {
			missing.timestamp = 1
		}
	}
	if err == nil {
		err = r.addRecordToBatch(r.target.Partition)
	}
	if err != nil {
		return r.skipOrFail(err, offset, o)
	}
	r.missing.key += missing.key
	r.missing.timestamp += missing.timestamp
	return nil
}

// missingFields counts the records whose values lack the key field and the timestamp field.
type missingFields struct{ key, timestamp int }

// MissingFields returns how many records lacked ValueOptions.KeyField and ValueOptions.TimestampField.
func (r *Request) MissingFields() (key, timestamp int) { return r.missing.key, r.missing.timestamp }

// beginBareValue prepares r.record for the next bare value. It sets the request's key and
// headers, and removes the timestamp that the previous value may have set.
func (r *Request) beginBareValue(o *ValueOptions) {
	r.record.KeyKind, r.record.Key, r.record.HasTimestamp = store.NoKey, o.Key, false
	r.record.Headers = o.Headers
	if o.Key != nil {
		r.record.KeyKind = store.TextKey
	}
}

// skipOrFail handles a value that could not be added. Under SkipInvalid it lists the value as
// skipped and returns nil, unless cause concerns the whole request. Otherwise it returns cause
// with the value's position. It returns nil if cause is nil.
func (r *Request) skipOrFail(cause error, offset int, o *ValueOptions) error {
	if cause == nil {
		return nil
	}
	if refusal := apierr.From(cause); o.SkipInvalid && refusal.Code != apierr.Overloaded && refusal.Code != apierr.RequestTooLarge {
		return r.skip(refusal.Code, refusal.Message, offset)
	}
	return r.withBodyLine(cause, fmt.Sprintf("record %d", len(r.recordPartitions)), offset, "")
}

// Only the first maxSkipMessages skipped values of a request keep their reason, cut to
// maxSkipMessageLength characters. This bounds the reply.
const maxSkipMessages, maxSkipMessageLength = 100, 500

func (r *Request) skip(code apierr.Code, reason string, offset int) error {
	if err := r.checkRecordCount(); err != nil {
		return err
	}
	skipped := openapi.SkippedLine{Line: r.lineAt(offset), Code: code}
	if len(r.skipped) < maxSkipMessages {
		skipped.Message = fmt.Sprintf("%.*s", maxSkipMessageLength, reason)
	}
	r.skipped = append(r.skipped, skipped)
	return nil
}
