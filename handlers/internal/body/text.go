package body

import (
	"bytes"
	"net/http"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/internal/textenc"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// ReadText is like Read, but converts the body to UTF-8 if its Content-Type declares another
// charset. A byte order mark overrides that charset. The size limit also applies to the result.
func ReadText(w http.ResponseWriter, r *http.Request, limits Limits, reservation *memory.Reservation) (*memory.Buffer, error) {
	charset, err := textenc.Charset(charsetParameter(r.Header.Get("Content-Type")))
	if err != nil {
		return nil, apierr.New(apierr.UnsupportedMediaType, "in Content-Type, %v", err)
	}
	sent, err := Read(w, r, limits, reservation)
	if err != nil || charset == nil {
		return sent, err
	}
	defer sent.Free()
	if err := checkNotCompressed(sent.B); err != nil {
		return nil, err
	}
	l := bufferLoader{ctx: r.Context(), reservation: reservation, maxBytes: limits.MaxBytes, otherBufferBytes: cap(sent.B)}
	return l.readAll(transform.NewReader(bytes.NewReader(sent.B), unicode.BOMOverride(charset.NewDecoder())), -1)
}

// charsetParameter returns the charset that a Content-Type names, or "". Unlike mime.ParseMediaType,
// it does not allocate, and it tolerates a malformed parameter beside the charset.
func charsetParameter(contentType string) string {
	for parameter := range strings.SplitSeq(contentType, ";") {
		if name, value, _ := strings.Cut(parameter, "="); strings.EqualFold(strings.TrimSpace(name), "charset") {
			return strings.Trim(value, "\"' \t")
		}
	}
	return ""
}

// CheckText returns an error if the first bytes of data show that it is compressed, or is in an
// encoding that the request should have declared. It does not check the rest.
func CheckText(data []byte) error {
	switch {
	case textenc.IsUnmarkedUTF16(data):
		return apierr.New(apierr.InvalidRequest, "every second byte at the start of the body is zero, as in UTF-16; "+
			"add charset=utf-16le or charset=utf-16be to Content-Type, or send bytes as application/octet-stream")
	case textenc.IsUTF32(data):
		return apierr.New(apierr.InvalidRequest, "the body starts with a byte order mark of UTF-32; convert it to UTF-8")
	}
	return checkNotCompressed(data)
}

func checkNotCompressed(data []byte) error {
	switch name := textenc.Compression(data); name {
	case "":
		return nil
	case textenc.Gzip, textenc.Zstd:
		return apierr.New(apierr.InvalidRequest, "the body is compressed with %s; send it with the header Content-Encoding: %[1]s", name)
	default:
		return apierr.New(apierr.InvalidRequest, "the body is compressed with %s; unpack it first, since Content-Encoding may only be gzip or zstd", name)
	}
}

// lowestBOMByte is the lowest first byte of any byte order mark. A body that starts with a
// lower byte has no mark.
const lowestBOMByte = 0xEF

// DecodeByteOrderMark removes the byte order mark from data, and converts data to UTF-8 if the mark
// says UTF-16. It calls CheckText, but does not check that the text is valid. It copies data only if
// the first byte could start a mark.
func DecodeByteOrderMark(data []byte) ([]byte, error) {
	if err := CheckText(data); err != nil || len(data) == 0 || data[0] < lowestBOMByte {
		return data, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}
