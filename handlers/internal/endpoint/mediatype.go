package endpoint

import (
	"net/http"
	"strings"

	"github.com/millrace-mq/millrace/openapi/apierr"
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
	switch name := declaredType(r); {
	case name == "" || name == "application/x-www-form-urlencoded" || strings.HasSuffix(name, "+json"):
		return TypeJSON
	case name == "application/jsonl" || name == "application/ndjson":
		return TypeNDJSON
	default:
		return name
	}
}

func declaredType(r *http.Request) string {
	name, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// IsKafkaBinary reports whether the body has a type with which clients of Kafka's REST Proxy say
// that keys and values are base64.
func IsKafkaBinary(r *http.Request) bool {
	name := declaredType(r)
	return name == "application/vnd.kafka.binary.v2+json" || name == "application/vnd.kafka.binary.v1+json"
}

// UnsupportedType returns the error for a result of ContentType that a route cannot read. problem
// continues the sentence that starts with the type's name.
func UnsupportedType(name, problem string) error {
	if name == "application/gzip" || name == "application/x-gzip" || name == "application/zstd" {
		problem += ". Compression goes in Content-Encoding, and Content-Type names the data inside"
	}
	return apierr.New(apierr.UnsupportedMediaType, "Content-Type %.80q %s", name, problem)
}

// IsDocumentType reports whether a body with this result of ContentType is read as one JSON
// document. Plain text counts, because a browser's fetch labels any string body as text.
func IsDocumentType(name string) bool { return name == TypeJSON || name == TypeText }
