package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// These hints end an error message. They tell the client what to send instead.
const (
	envelopeHint = `the body must be {"records":[{"key":"k","value":…}]}, or one such record a line under ` +
		"Content-Type: application/x-ndjson; bare values go to POST /v1/topics/{topic}/values"
	recordHint = `a record is {"key":"k","value":…}, and may have key_base64, value_base64, deleted, headers, ` +
		"timestamp, partition, source with sequence, and delay or deliver_at; bare values go to POST /v1/topics/{topic}/values"
	otherFormatHint = "for plain text use format=lines, and for raw bytes format=binary"
	notTextHint     = "name its charset, as in Content-Type: text/plain; charset=iso-8859-1 or millrace produce --encoding, or use format=binary for raw bytes"
)

// formStart matches the start of a URL-encoded or multipart form.
var formStart = regexp.MustCompile(`^(?:[\w.%+\[\]-]+=\S*\s*$|--\S+\r\n(?i:content-))`)

// notJSONHint says what a body that is not JSON looks like, and how to send it.
func notJSONHint(body []byte) string {
	if formStart.Match(body[:min(len(body), 256)]) {
		return "the body looks like a form (name=value); send JSON instead, or store the form as text with format=text"
	}
	return otherFormatHint
}

// envelopeDepth is how many levels surround a value in {"records":[{"value":…}]}.
const envelopeDepth = 3

var errNotUTF8 = errInvalid("the value is not valid UTF-8; name its charset in Content-Type or with millrace produce --encoding, or send its bytes as value_base64 or with format=binary")

func errInvalid(format string, args ...any) error {
	return apierr.New(apierr.InvalidRequest, format, args...)
}

func (r *Request) errTooDeep() error {
	return errInvalid("the value nests deeper than the limit of %d levels", r.target.MaxDepth)
}

func (r *Request) errRecordTooLarge(size int) error {
	return apierr.New(apierr.RecordTooLarge,
		"the record takes %d bytes, over the topic's max_record_bytes of %d", size, r.target.MaxRecordBytes)
}

// withBodyLine returns err as an API error whose message starts with the position in the body,
// such as "record 3 on line 4". recordName names the record and may be empty. For a JSON syntax
// error, the line comes from the error and syntaxHint is appended. For any other error, the line is
// the one that contains the byte at fallbackOffset.
func (r *Request) withBodyLine(err error, recordName string, fallbackOffset int, syntaxHint string) error {
	if apierr.Is(err, apierr.Overloaded) { // the body did not cause this error
		return err
	}
	offset := fallbackOffset
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if !errors.Is(err, io.ErrUnexpectedEOF) {
			offset = int(syntax.ByteOffset)
		}
		err = errInvalid("%s; %s", describeSyntaxError(err, r.body), syntaxHint)
		if strings.Count(string(syntax.JSONPointer), "/") > envelopeDepth+r.target.MaxDepth {
			err = r.errTooDeep()
		}
	}
	place := fmt.Sprintf("line %d", r.lineAt(offset))
	if recordName != "" {
		place = recordName + " on " + place
	}
	cause := apierr.From(err)
	return apierr.New(cause.Code, "%s: %s", place, cause.Message)
}

// describeSyntaxError gives the cause of an error in scanning input, and its position within its line.
func describeSyntaxError(err error, input []byte) string {
	text := "not valid JSON: " + syntaxCause(err)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && !errors.Is(err, io.ErrUnexpectedEOF) {
		offset := int(syntax.ByteOffset)
		text += fmt.Sprintf(" (byte %d of the line)", offset-bytes.LastIndexByte(input[:offset], '\n'))
	}
	return text
}

// syntaxCause returns the message of a JSON decoder's error, without the position.
func syntaxCause(err error) string {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !ok:
		return err.Error()
	case errors.Is(err, io.ErrUnexpectedEOF):
		return "it ends in the middle of a value"
	case errors.Is(err, jsontext.ErrDuplicateName):
		return fmt.Sprintf("%.60q is given twice", syntax.JSONPointer.LastToken())
	default:
		return syntax.Err.Error()
	}
}
