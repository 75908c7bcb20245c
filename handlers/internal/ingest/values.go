package ingest

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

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

// DecodeTextLines makes a JSON string of each line that is not empty.
func (r *Request) DecodeTextLines(body []byte, o *ValueOptions) error {
	if isCompressed(body) {
		return errInvalid("line 1: not valid UTF-8 text; %s", compressedHint)
	}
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
		text := bytes.TrimSuffix(bytes.TrimSuffix(line, []byte{'\n'}), []byte{'\r'})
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

// DecodeJSONValues makes a record of each top-level JSON value.
func (r *Request) DecodeJSONValues(body []byte, o *ValueOptions) error {
	r.beginDecoding(body)
	defer r.endDecoding()
	mayBeArray := o.Split && bytes.HasPrefix(trimSpace(body), []byte{'['})
	if !mayBeArray && !o.SkipInvalid {
		return r.addTopLevelValues(body, 0, o)
	}
	switch count, err := r.scanner.countValues(body); {
	case err == nil && count == 1 && mayBeArray:
		return r.addElements(o)
	case err == nil:
		return r.addTopLevelValues(body, 0, o)
	default:
		offset, hint := r.scanner.tokenPositionFrom(r.scanner.offset), notJSONHint(body)
		if o.SkipInvalid && !isCompressed(body) {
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
		if err := r.addJSON(v, base+s.offset-len(v.text), o); err != nil {
			return err
		}
	}
	return nil
}

// addElements adds the elements of a body that is known to be one array.
func (r *Request) addElements(o *ValueOptions) error {
	s := &r.scanner
	s.reset(r.body)
	for s.consumeOpener('['); ; {
		if hasNext, err := s.consumeCommaOrCloser(']'); !hasNext {
			return err
		}
		var v jsonValue
		if err := s.read(&v); err != nil {
			return err
		}
		if err := r.addJSON(v, s.offset-len(v.text), o); err != nil {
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
			err = r.skip(apierr.InvalidRequest, offset)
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
	if err == nil && o.KeyField != "" {
		if key := rawjson.AtDottedPath(r.record.Value, o.KeyField, &r.text); key != nil {
			err = r.setKey(o.KeyField, key)
		}
	}
	if err == nil && o.TimestampField != "" {
		if timestamp := rawjson.AtDottedPath(r.record.Value, o.TimestampField, &r.text); timestamp != nil {
			err = r.setTimestamp(o.TimestampField, timestamp, timetext.ParseEventTime)
		}
	}
	if err == nil {
		err = r.addRecordToBatch(r.target.Partition)
	}
	return r.skipOrFail(err, offset, o)
}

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
	code := apierr.From(cause).Code
	if o.SkipInvalid && code != apierr.Overloaded && code != apierr.RequestTooLarge {
		return r.skip(code, offset)
	}
	return r.withBodyLine(cause, fmt.Sprintf("record %d", len(r.recordPartitions)), offset, "")
}

func (r *Request) skip(code apierr.Code, offset int) error {
	err := r.checkRecordCount()
	if err == nil {
		r.skipped = append(r.skipped, openapi.SkippedLine{Line: r.lineAt(offset), Code: code})
	}
	return err
}
