package webhook

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// maxHeaderBytes limits the names and values of a queue's headers together.
const maxHeaders, maxHeaderBytes = 32, 8 << 10

// reservedHeaders describe the connection, the body's framing or the signature, so only the broker sets them.
var reservedHeaders = []string{
	"Connection", "Content-Encoding", "Content-Length", "Expect", "Host", "Keep-Alive", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade", HeaderID, HeaderTimestamp, HeaderSignature,
}

// canonicalHeaders returns a copy of the headers, with their names in canonical form and no spaces around their values.
func canonicalHeaders(given map[string]string) (map[string]string, error) {
	headers := map[string]string{}
	for name, value := range given {
		if err := checkHeaderName(name); err != nil {
			return nil, err
		}
		name = http.CanonicalHeaderKey(name)
		if _, twice := headers[name]; twice {
			return nil, errInvalid("push.headers has %.60s twice, in different cases", name)
		}
		headers[name] = strings.Trim(value, " \t")
	}
	return headers, nil
}

// checkHeaderName does not quote an invalid name, which may be a whole line such as "Authorization: Bearer …".
func checkHeaderName(name string) error {
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		return errInvalid("a name in push.headers is empty, or has a character that a header's name cannot have, such as a space or a colon")
	case slices.Contains(reservedHeaders, http.CanonicalHeaderKey(name)):
		return errInvalid("push.headers cannot have %s, which only the broker sets", name)
	}
	return nil
}

func checkHeaders(p meta.Push) error {
	size := 0
	for name, value := range p.Headers {
		if err := checkHeaderName(name); err != nil {
			return err
		}
		switch size += len(name) + len(value); {
		case !httpguts.ValidHeaderFieldValue(value):
			return errInvalid("the value of %.60s in push.headers has a line break or another control character", name)
		case strings.EqualFold(name, "Authorization") && p.ParsedURL().User != nil:
			return errInvalid("push has both an Authorization header and a user in its URL; give only one")
		}
	}
	if len(p.Headers) > maxHeaders || size > maxHeaderBytes {
		return errInvalid("push.headers may have %d headers of %d bytes in all, not %d of %d bytes", maxHeaders, maxHeaderBytes, len(p.Headers), size)
	}
	return nil
}

// FixedHeaders returns the headers that are the same in all of a queue's requests.
func FixedHeaders(p *meta.Push) http.Header {
	header := http.Header{"User-Agent": {"Millrace"}}
	for name, value := range p.Headers {
		header.Set(name, value)
	}
	if credentials := basicCredentials(p); credentials != "" {
		header.Set("Authorization", "Basic "+credentials)
	}
	return header
}

// basicCredentials encodes the URL's user and password for basic authentication. It returns "" if there is no user.
func basicCredentials(p *meta.Push) string {
	user := p.ParsedURL().User
	if user == nil {
		return ""
	}
	password, _ := user.Password()
	return base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
}
