package handlers

import (
	"net/http"
	"strings"
)

const (
	typeJSON   = "application/json"
	typeNDJSON = "application/x-ndjson"
	typeEvents = "text/event-stream"
	typeText   = "text/plain"
	typeBinary = "application/octet-stream"
)

// contentType returns a body's media type. All that stands for JSON, curl's
// default type and none included, becomes typeJSON, and likewise typeNDJSON.
func contentType(r *http.Request) string {
	name, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	switch name = strings.ToLower(strings.TrimSpace(name)); {
	case name == "" || name == "application/x-www-form-urlencoded" || strings.HasSuffix(name, "+json"):
		return typeJSON
	case name == "application/jsonl" || name == "application/ndjson":
		return typeNDJSON
	default:
		return name
	}
}

// isDocumentType reports whether a body of this contentType is read as one
// JSON document. A browser's fetch sends any string as text.
func isDocumentType(name string) bool { return name == typeJSON || name == typeText }
