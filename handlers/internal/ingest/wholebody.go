package ingest

import (
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// DecodeBinary makes one record of the whole body.
func (r *Request) DecodeBinary(body []byte, o *ValueOptions) error {
	r.beginDecoding(body)
	defer r.endDecoding()
	r.beginBareValue(o)
	r.record.Binary, r.record.Value = true, body
	return r.skipOrFailWholeBody(r.addRecordToBatch(r.target.Partition), o)
}

// DecodeText makes one record whose value is the whole body as a JSON string. Encoding that string
// as UTF-8 gives the body's exact bytes, including any byte order mark.
func (r *Request) DecodeText(body []byte, o *ValueOptions) error {
	r.beginDecoding(body)
	defer r.endDecoding()
	return r.skipOrFailWholeBody(r.addString(body, o), o)
}

// addString adds a record whose value is text as a JSON string.
func (r *Request) addString(text []byte, o *ValueOptions) error {
	switch {
	case !utf8.Valid(text):
		return errInvalid("not valid UTF-8 text; %s", notTextHint)
	case len(text) > r.target.MaxRecordBytes: // Escaping it could take six times its size in memory.
		return r.errRecordTooLarge(len(o.Key) + len(o.Headers) + len(text) + len(`""`))
	}
	r.beginBareValue(o)
	r.value, _ = jsontext.AppendQuote(r.value[:0], text) // fails only on invalid UTF-8
	r.record.Value = r.value
	return r.addRecordToBatch(r.target.Partition)
}

// skipOrFailWholeBody is like skipOrFail for a record that is the whole body, and so has no line of
// its own. It returns nil if cause is nil.
func (r *Request) skipOrFailWholeBody(cause error, o *ValueOptions) error {
	switch refusal := apierr.From(cause); {
	case cause == nil || refusal.Code == apierr.Overloaded:
		return cause
	case o.SkipInvalid:
		return r.skipOrFail(cause, 0, o)
	default:
		return apierr.New(refusal.Code, "record 0: %s", refusal.Message)
	}
}
