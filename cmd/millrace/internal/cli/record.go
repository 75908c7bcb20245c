package cli

import (
	"bufio"
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/openapi/client"
)

var errRawAndJSON = errors.New("give --raw or --json, not both")

// recordPrinter writes records, by default as their values, one on each line.
type recordPrinter struct {
	out *bufio.Writer
	// whole prints all the fields of a record as JSON.
	whole bool
	// raw prints a string without quotes, and a binary value byte for byte.
	raw bool
}

// recordWithBinaryKey prints a record without the "key" field, as the API does for a binary
// key. Printing "key":null would wrongly say that the record has no key.
type recordWithBinaryKey struct {
	client.KeyRecord
	Key *string `json:"key,omitzero"`
}

// tombstoneLine is printed in place of a tombstone's value, which would look like a stored null.
type tombstoneLine struct {
	Key       *string `json:"key,omitzero"`
	KeyBase64 []byte  `json:"key_base64,omitzero"`
	Deleted   bool    `json:"deleted"`
}

// print writes one record. Its ETag may be empty.
func (p recordPrinter) print(record client.KeyRecord) (err error) {
	switch binary := record.Value == nil; {
	case p.whole && record.KeyBase64 != nil:
		return printJSON(p.out, recordWithBinaryKey{KeyRecord: record})
	case p.whole:
		return printJSON(p.out, record)
	case record.Deleted:
		return printJSON(p.out, tombstoneLine{record.Key, record.KeyBase64, true})
	case binary && p.raw && !stdoutIsTerminal:
		_, err = p.out.Write(record.ValueBase64)
		return err
	case binary:
		return printJSON(p.out, map[string][]byte{"value_base64": record.ValueBase64})
	default:
		return p.printValue(record.Value)
	}
}

func (p recordPrinter) printValue(value []byte) error {
	value = valueText(value, p.raw)
	if stdoutIsTerminal {
		value = []byte(escapeControlCharacters(string(value)))
	}
	if _, err := p.out.Write(value); err != nil {
		return err
	}
	return p.out.WriteByte('\n')
}

// valueText returns a JSON value's text or, with unquote, a string without its quotes and escapes.
func valueText(value []byte, unquote bool) []byte {
	if unquote && value[0] == '"' {
		// The error is ignored: only half a surrogate pair can cause it, and that becomes
		// U+FFFD.
		value, _ = jsontext.AppendUnquote(nil, value)
	}
	return value
}
