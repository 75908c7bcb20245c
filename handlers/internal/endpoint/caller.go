package endpoint

import (
	"context"
	"net/http"
	"slices"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// TokenParameter carries the token of an EventSource, which cannot set headers.
const TokenParameter = "access_token"

var GrantsWith = map[access.Right]string{
	access.See:     "a",
	access.Read:    "a read, consume or admin",
	access.Consume: "a consume or admin",
	access.Write:   "a write or admin",
	access.Admin:   "an admin",
}

// callerKey is the context key of the *access.Key on routes of scope someTopic.
type callerKey struct{}

func Caller(r *http.Request) *access.Key { return r.Context().Value(callerKey{}).(*access.Key) }

func CheckRight(key *access.Key, right access.Right, topic string) error {
	if key.Allows(right, topic) {
		return nil
	}
	return apierr.New(apierr.Forbidden, "token %q needs %s grant on the topic %.200q", key.Name, GrantsWith[right], topic)
}

// Authorize checks a topic that a route of scope someTopic has picked.
func (e *Env) Authorize(r *http.Request, right access.Right, topic string) error {
	if e.Tokens == nil {
		return nil
	}
	return CheckRight(Caller(r), right, topic)
}

// VisibleTopics returns, on a route of scope someTopic, the topics on which the
// caller has the right, by name.
func (e *Env) VisibleTopics(r *http.Request, right access.Right) []cluster.Topic {
	topics := e.Broker.Topics()
	if e.Tokens == nil {
		return topics
	}
	key := Caller(r)
	return slices.DeleteFunc(topics, func(t cluster.Topic) bool { return !key.Allows(right, t.Name) })
}

// WithCaller returns the request with the caller's key attached, for Caller,
// Authorize and VisibleTopics.
func WithCaller(r *http.Request, key *access.Key) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, key))
}
