package endpoint

import (
	"net/http"
	"strings"
)

// These are the media types of request and reply bodies.
const (
	TypeJSON   = "application/json"
	TypeNDJSON = "application/x-ndjson"
	TypeEvents = "text/event-stream"
	TypeText   = "text/plain"
	TypeBinary = "application/octet-stream"
)

// ContentType returns the media type of the request body, without parameters. It returns
// TypeJSON for a missing type, for curl's default type and for any +json type, and TypeNDJSON
// for the other names of NDJSON.
func ContentType(r *http.Request) string {
	name, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	switch name = strings.ToLower(strings.TrimSpace(name)); {
	case name == "" || name == "application/x-www-form-urlencoded" || strings.HasSuffix(name, "+json"):
		return TypeJSON
	case name == "application/jsonl" || name == "application/ndjson":
		return TypeNDJSON
	default:
		return name
	}
}

// IsDocumentType reports whether a body with this result of ContentType is read as one JSON
// document. Plain text counts, because a browser's fetch labels any string body as text.
func IsDocumentType(name string) bool { return name == TypeJSON || name == TypeText }
