package produce

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"golang.org/x/text/encoding/charmap"

	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/query"
)

// headerNamePattern matches a token, which is what HTTP allows as the name of a header.
var headerNamePattern = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")

// credentialHeaders must never reach a record, where everyone who may read the topic would see them.
var credentialHeaders = []string{"authorization", "proxy-authorization", "cookie"}

// headerName checks a header's name from the query parameter option, and returns it in lower case.
func headerName(q *query.Query, option, text string) string {
	name := strings.ToLower(strings.TrimSpace(text))
	if !headerNamePattern.MatchString(name) {
		q.Failf("%s must name request headers, such as X-Event, but has %.40q", option, text)
	} else if slices.Contains(credentialHeaders, name) {
		q.Failf("%s may not name %s, which holds credentials", option, name)
	}
	return name
}

// headersOption returns the request headers that the option headers names, as a JSON object. It
// leaves out those that the request lacks, and returns nil if none is left.
func headersOption(r *http.Request, q *query.Query) []byte {
	list, given := q.Lookup("headers")
	if !given {
		return nil
	}
	headers := map[string]string{}
	for text := range strings.SplitSeq(list, ",") {
		name := headerName(q, "headers", text)
		if name == "host" { // net/http moves this header out of r.Header.
			headers[name] = headerText(r.Host)
		} else if values := r.Header.Values(name); values != nil {
			headers[name] = headerText(strings.Join(values, ", "))
		}
	}
	if len(headers) == 0 {
		return nil
	}
	// The names are sorted, so that a repeated request encodes to the same bytes.
	object, _ := json.Marshal(headers, json.Deterministic(true)) // fails only on invalid UTF-8
	return object
}

// headerText returns a header's value as UTF-8. Any other value is read as ISO-8859-1, which is
// HTTP's original encoding and has a character for every byte.
func headerText(value string) string {
	if !utf8.ValidString(value) {
		value, _ = charmap.ISO8859_1.NewDecoder().String(value)
	}
	return value
}

// idempotencyHeaderOption returns the value of the request header that the option
// idempotency_header names, or "" if the option is not given.
func idempotencyHeaderOption(r *http.Request, q *query.Query) string {
	text, given := q.Lookup("idempotency_header")
	if !given {
		return ""
	}
	name := headerName(q, "idempotency_header", text)
	key := endpoint.IdempotencyKeyIn(r, q, http.CanonicalHeaderKey(name))
	if key == "" {
		q.Failf("the request lacks the header %.60s, which idempotency_header names", name)
	}
	return key
}
