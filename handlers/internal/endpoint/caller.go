package endpoint

import (
	"context"
	"net/http"
	"slices"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// TokenParameter is the query parameter that carries the token of a browser's EventSource,
// which cannot set headers.
const TokenParameter = "access_token"

// GrantsWith names the grants that include each right. Error messages put the word "grant"
// after it.
var GrantsWith = map[access.Right]string{
	access.See:     "a",
	access.Read:    "a read, consume or admin",
	access.Consume: "a consume or admin",
	access.Write:   "a write or admin",
	access.Admin:   "an admin",
}

// callerContextKey is the context key under which WithCaller stores the caller's *access.Key.
type callerContextKey struct{}

// Caller returns the access token that WithCaller attached to the request, and panics if there is
// none. The router attaches it when the server has tokens and the route leaves it to its handler to
// check the topics.
func Caller(r *http.Request) *access.Key { return r.Context().Value(callerContextKey{}).(*access.Key) }

// CheckRight returns a forbidden error unless the access token has the right on the topic.
func CheckRight(key *access.Key, right access.Right, topic string) error {
	if key.Allows(right, topic) {
		return nil
	}
	return apierr.New(apierr.Forbidden, "token %q needs %s grant on the topic %.200q", key.Name, GrantsWith[right], topic)
}

// Authorize returns a forbidden error unless the caller has the right on the topic. It is for
// routes whose path names no topic; the router checks the others.
func (e *Env) Authorize(r *http.Request, right access.Right, topic string) error {
	if e.Tokens == nil {
		return nil
	}
	return CheckRight(Caller(r), right, topic)
}

// VisibleTopics returns the topics on which the caller has the right, sorted by name. Like
// Authorize, it is for routes whose path names no topic.
func (e *Env) VisibleTopics(r *http.Request, right access.Right) []cluster.Topic {
	topics := e.Broker.Topics()
	if e.Tokens == nil {
		return topics
	}
	key := Caller(r)
	return slices.DeleteFunc(topics, func(t cluster.Topic) bool { return !key.Allows(right, t.Name) })
}

// WithCaller returns the request with the caller's access token attached, for Caller,
// Authorize and VisibleTopics.
func WithCaller(r *http.Request, key *access.Key) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callerContextKey{}, key))
}
