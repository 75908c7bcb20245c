package endpoint

import (
	"net/http"
	"strings"
)

const (
	TypeJSON   = "application/json"
	TypeNDJSON = "application/x-ndjson"
	TypeEvents = "text/event-stream"
	TypeText   = "text/plain"
	TypeBinary = "application/octet-stream"
)

// ContentType returns a body's media type. All that stands for JSON, curl's
// default type and none included, becomes TypeJSON, and likewise TypeNDJSON.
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

// IsDocumentType reports whether a body of this ContentType is read as one
// JSON document. A browser's fetch sends any string as text.
func IsDocumentType(name string) bool { return name == TypeJSON || name == TypeText }
