package ingest

import (
	"bytes"
	"encoding/base64"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/openapi/apierr"
	"github.com/millrace-mq/millrace/store"
	"github.com/millrace-mq/millrace/store/rawjson"
)

// The setters in this file fill r.record from JSON whose grammar has already been checked.
// Their name parameter is the field's name as the client knows it, for error messages.

func (r *Request) setValue(v []byte, t rawjson.Traits) error {
	switch {
	case t.NonASCII && !utf8.Valid(v):
		return errNotUTF8
	case t.Depth > r.target.MaxDepth:
		return r.errTooDeep()
	case t.Spaced:
		r.value = rawjson.AppendCompact(r.value[:0], v)
		v = r.value
	}
	r.record.Value = v
	return nil
}

func (r *Request) setKey(fieldName string, v []byte) error {
	switch c := v[0]; {
	case c == '"':
		var ok bool
		if v, ok = rawjson.UnquoteStrict(v, &r.key); !ok {
			return errInvalid("%s is not valid UTF-8 text; bytes go in key_base64", fieldName)
		}
	case c != '-' && (c < '0' || c > '9'):
		return errInvalid("%s must be a string or a number to serve as a key, not %.40s", fieldName, v)
	}
	r.record.KeyKind, r.record.Key = store.TextKey, v
	return nil
}

func (r *Request) setTimestamp(fieldName string, v []byte, parse func([]byte) (int64, error)) error {
	ms, err := parse(r.unquoteIfString(v))
	if err != nil {
		return errInvalid("%s %v", fieldName, err)
	}
	r.record.Timestamp, r.record.HasTimestamp = ms, true
	return nil
}

// unquoteIfString returns the text of v if v is a JSON string, and otherwise v itself. The
// result is valid until r.text is next used.
func (r *Request) unquoteIfString(v []byte) []byte {
	if v[0] == '"' {
		return rawjson.Unquote(v, &r.text)
	}
	return v
}

// setHeaders stores the headers as a compact JSON object. It drops headers that are null and
// leaves the escapes in the others unchanged.
func (r *Request) setHeaders(v []byte) error {
	if v[0] != '{' {
		return errInvalid("headers must be an object of strings, not %.40s", v)
	}
	if err := r.strict.check(v); err != nil {
		return errInvalid("headers: %s", syntaxCause(err))
	}
	r.text = rawjson.AppendCompact(r.text[:0], v)
	r.headers = r.headers[:0]
	for name, value := range rawjson.Members(r.text) {
		if value[0] == '"' {
			r.headers = append(append(r.headers, ','), name...)
			r.headers = append(append(r.headers, ':'), value...)
		} else if !isNull(value) {
			return errInvalid("header %.60s must be a string, not %.40s", name, value)
		}
	}
	if len(r.headers) > 0 {
		r.headers[0] = '{'
		r.headers = append(r.headers, '}')
		r.record.Headers = r.headers
	}
	return nil
}

// strictJSONChecker checks that JSON has no duplicate names and only valid Unicode. It reuses one
// decoder, so that a check does not allocate.
type strictJSONChecker struct {
	decoder jsontext.Decoder
	source  bytes.Buffer
}

func (c *strictJSONChecker) check(v []byte) error {
	c.source = *bytes.NewBuffer(v)
	c.decoder.Reset(&c.source)
	_, err := c.decoder.ReadValue()
	c.source = bytes.Buffer{} // so that the pooled Request keeps no reference to the body
	c.decoder.Reset(&c.source)
	return err
}

// decodeBase64 decodes the JSON string v as base64. It overwrites dst and returns the result.
func (r *Request) decodeBase64(dst []byte, fieldName string, v []byte) ([]byte, error) {
	if v[0] != '"' {
		return dst, errInvalid("%s must be a string of base64, not %.40s", fieldName, v)
	}
	text := rawjson.Unquote(v, &r.text)
	dst, err := base64.StdEncoding.AppendDecode(dst[:0], text)
	if err != nil {
		return dst, errInvalid("%s must be standard base64 with padding: %v", fieldName, err)
	}
	return dst, nil
}

// partitionFromField returns the partition for a record whose partition field is v. If the route
// names a different partition, that is an error, unless the record comes from an export. An
// exported record then goes to the route's partition. In a compacted topic it otherwise goes to its
// key's partition, so that a table can be copied into a topic with another number of partitions.
func (r *Request) partitionFromField(v []byte, fromExport bool) (int, error) {
	partition, err := strconv.Atoi(string(v))
	switch fixed := r.target.Partition; {
	case err != nil || partition < 0:
		return 0, errInvalid("partition must be a whole number of at least 0, not %.40s", v)
	case fixed != AnyPartition && fixed != partition && !fromExport:
		return 0, errInvalid("partition is %d, but the route names partition %d", partition, fixed)
	case fixed != AnyPartition || fromExport && r.target.Compact:
		return fixed, nil
	case partition >= r.target.Partitions:
		return 0, apierr.New(apierr.PartitionNotFound,
			"no partition %d; the topic has partitions 0 to %d", partition, r.target.Partitions-1)
	}
	return partition, nil
}
