package endpoint

import (
	"errors"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/store/rawjson"
)

// documentOptions are the options with which request documents are decoded.
var documentOptions = json.JoinOptions(json.RejectUnknownMembers(true), json.WithUnmarshalers(json.UnmarshalFromFunc(decodeStrings)))

// decodeStrings decodes a list of strings into one block of memory. A queue's workers send
// a receipt for every record, and by default each would be allocated by itself.
func decodeStrings(decoder *jsontext.Decoder, list *[]string) error {
	if decoder.PeekKind() != '[' {
		return errors.ErrUnsupported // The default decoder then handles null, or reports the error.
	}
	_, err := decoder.ReadToken()
	var block strings.Builder
	var scratch []byte
	block.Grow(len(decoder.UnreadBuffer()))
	*list = make([]string, 0, block.Cap()/32)
	for err == nil && decoder.PeekKind() != ']' {
		var text string
		if decoder.PeekKind() != '"' {
			err = json.UnmarshalDecode(decoder, &text)
		} else if quoted, readErr := decoder.ReadValue(); readErr != nil {
			err = readErr
		} else {
			start := block.Len()
			block.Write(rawjson.Unquote(quoted, &scratch))
			text = block.String()[start:]
		}
		*list = append(*list, text)
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	return err
}
