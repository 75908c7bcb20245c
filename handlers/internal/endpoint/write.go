package endpoint

import (
	"bytes"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/reply"
)

// WriteDocument sends v as a JSON reply.
func WriteDocument(w http.ResponseWriter, r *http.Request, status int, v any) error {
	data, err := AppendDocument(nil, v)
	if err == nil {
		WriteBody(w, r, status, TypeJSON, append(data, '\n'))
	}
	return err
}

// AppendDocument appends v to dst as JSON. It replaces invalid UTF-8 instead of failing,
// because error messages quote what clients sent.
func AppendDocument(dst []byte, v any) ([]byte, error) {
	buf := bytes.NewBuffer(dst)
	err := json.MarshalWrite(buf, v, jsontext.AllowInvalidUTF8(true))
	return buf.Bytes(), err
}

// WriteBody sends a complete reply, and compresses it if it is large and the client accepts
// that.
func WriteBody(w http.ResponseWriter, r *http.Request, status int, contentType string, data []byte) {
	out := reply.New(w, r, reply.Options{Status: status, ContentType: contentType, StallTimeout: WriteStallTimeout})
	_ = out.Finish(data) // This fails only if the client is gone, so there is nobody to report it to.
}

// NoContentOrError sends status 204 if err is nil, and otherwise returns err.
func NoContentOrError(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// Map returns the result of calling document on each item. The result is never nil.
func Map[T, D any](items []T, document func(T) D) []D {
	documents := make([]D, len(items))
	for i, item := range items {
		documents[i] = document(item)
	}
	return documents
}

// EndOrNull returns a partition's end offset, or nil if that is not known.
func EndOrNull(b cluster.Bounds) *int64 {
	if !b.EndKnown {
		return nil
	}
	return &b.End
}
