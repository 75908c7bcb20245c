package endpoint

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/query"
)

// maxKeyBytes limits the key of a key route. Fully percent-encoded, such a key still fits in the
// server's limit on a request's line and headers.
const maxKeyBytes = 8192

// KeyRequest is what all the key routes take: a key, and the conditions on it.
type KeyRequest struct {
	// Key may hold any bytes, and is never nil.
	Key []byte
	// IfMatch and IfNoneMatch hold ETags without their quotes, or cluster.AnyETag. Each is nil if the
	// request lacks the header.
	IfMatch, IfNoneMatch []string
}

// ParseKeyRequest reads the key and the conditional headers. It reports bad input through q.
//
// The key is the rest of the path. Browsers and some proxies remove "." and ".." from a path, even if
// they are percent-encoded, so the key may be given as a query parameter instead.
func ParseKeyRequest(r *http.Request, q *query.Query) KeyRequest {
	key := PathValue(r, "*")
	if inQuery, given := q.Lookup("key"); given && key != "" {
		q.Failf("give the key in the path or in the query, not both")
	} else if given {
		key = inQuery
	}
	if len(key) > maxKeyBytes {
		q.Failf("the key has %d bytes, and the limit for access by key is %d", len(key), maxKeyBytes)
	}
	return KeyRequest{
		Key:         append([]byte{}, key...),
		IfMatch:     etagsIn(r, q, "If-Match", false),
		IfNoneMatch: etagsIn(r, q, "If-None-Match", true),
	}
}

// etagInList matches the first element of a list of entity tags, as RFC 9110 defines them, together
// with the commas around it. A tag may itself contain commas.
var etagInList = regexp.MustCompile(`^[ \t,]*(W/)?"([^\x00-\x20"\x7f]*)"[ \t]*(?:$|,[ \t,]*)`)

// etagsIn returns the ETags that a header lists. A weak tag matches its strong twin only if
// weakMatches is set.
func etagsIn(r *http.Request, q *query.Query, header string, weakMatches bool) (etags []string) {
	lines := r.Header[header]
	if lines == nil {
		return nil
	}
	list := strings.Join(lines, ",")
	if list == "*" {
		return []string{cluster.AnyETag}
	}
	for rest := list; rest != "" || etags == nil; {
		found := etagInList.FindStringSubmatch(rest)
		if found == nil {
			q.Failf(`%s must be * or a list of ETags with their quotes, such as "abc", not %.60q`, header, list)
			return nil
		}
		weak, etag := found[1] != "", found[2]
		if weak && !weakMatches || etag == cluster.AnyETag {
			etag = "" // No record has this ETag, so the condition remains and this element never matches.
		}
		etags, rest = append(etags, etag), rest[len(found[0]):]
	}
	return etags
}

// SetETag sets the reply's ETag header.
func SetETag(w http.ResponseWriter, etag string) { w.Header().Set("ETag", `"`+etag+`"`) }
