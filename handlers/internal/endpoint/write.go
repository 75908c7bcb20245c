package endpoint

import (
	"bytes"
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/reply"
)

// WriteDocument answers with v as JSON.
func WriteDocument(w http.ResponseWriter, r *http.Request, status int, v any) error {
	data, err := AppendDocument(nil, v)
	if err == nil {
		WriteBody(w, r, status, TypeJSON, append(data, '\n'))
	}
	return err
}

// AppendDocument appends v as JSON. Messages quote what clients sent, so
// invalid UTF-8 is replaced, not refused.
func AppendDocument(dst []byte, v any) ([]byte, error) {
	buf := bytes.NewBuffer(dst)
	err := json.MarshalWrite(buf, v, jsontext.AllowInvalidUTF8(true))
	return buf.Bytes(), err
}

func WriteBody(w http.ResponseWriter, r *http.Request, status int, contentType string, data []byte) {
	out := reply.New(w, r, reply.Options{Status: status, ContentType: contentType, Stall: WriteStallTimeout})
	_ = out.Finish(data) // only the client's going away fails it, which leaves nobody to tell
}

// NoContent answers for a call that has succeeded and has nothing to tell.
func NoContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// Map maps items to their documents. The result is never nil.
func Map[T, D any](items []T, document func(T) D) []D {
	documents := make([]D, len(items))
	for i, item := range items {
		documents[i] = document(item)
	}
	return documents
}

func EndOrNull(b cluster.Bounds) *int64 {
	if !b.EndKnown {
		return nil
	}
	return &b.End
}
