package handlers

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// tokenParameter carries the token of an EventSource, which cannot set headers.
const tokenParameter = "access_token"

// permission is what a route asks of its callers when tokens are on. The zero
// value admits nobody.
type permission struct {
	right access.Right
	scope scope
	// tokenInQuery admits tokenParameter if the reply is an event stream.
	tokenInQuery bool
}

// scope is where a token must have a permission's right.
type scope int

const (
	routeTopic scope = iota
	someTopic        // the handler picks the topics, with authorize or visibleTopics
	allTopics
	noToken
)

var (
	anyone       = permission{scope: noToken}
	anyToken     = permission{right: access.See, scope: someTopic}
	mayCreate    = permission{right: access.Admin, scope: someTopic}
	maySee       = permission{right: access.See}
	mayRead      = permission{right: access.Read}
	mayFollow    = permission{right: access.Read, tokenInQuery: true}
	mayConsume   = permission{right: access.Consume}
	mayWrite     = permission{right: access.Write}
	mayAdmin     = permission{right: access.Admin}
	clusterAdmin = permission{right: access.Admin, scope: allTopics}
)

var grantsWith = map[access.Right]string{
	access.See:     "a",
	access.Read:    "a read, consume or admin",
	access.Consume: "a consume or admin",
	access.Write:   "a write or admin",
	access.Admin:   "an admin",
}

var errRevoked = apierr.New(apierr.Unauthorized, "the token was revoked or changed during this request")

// callerKey is the context key of the *access.Key on routes of scope someTopic.
type callerKey struct{}

// require runs h for callers that have the permission. It looks at nothing but
// the request, so a refusal does not tell whether a topic exists.
func (s *Server) require(p permission, h handler) handler {
	if s.config.Tokens == nil || p.scope == noToken {
		return h
	}
	return func(w http.ResponseWriter, r *http.Request) error {
		key, err := s.authenticate(r, p)
		if err == nil {
			err = p.check(key, r)
		}
		switch {
		case err != nil:
		case p.scope == someTopic:
			err = h(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, key)))
		case p.right == access.Read || p.right == access.Consume:
			err = untilRevoked(key, h, w, r)
		default:
			err = h(w, r)
		}
		if apierr.Is(err, apierr.Unauthorized) {
			challenge(w, r)
		}
		return err
	}
}

func (s *Server) authenticate(r *http.Request, p permission) (*access.Key, error) {
	secret, inQuery := headerSecret(r), false
	if secret == "" {
		q := queryOf(r)
		if secret, inQuery = q.Lookup(tokenParameter); inQuery && (!p.tokenInQuery || replyTypeOf(r, q) != typeEvents) {
			return nil, apierr.New(apierr.Unauthorized, "only event streams take %s; send Authorization: Bearer TOKEN", tokenParameter)
		}
	}
	if secret == "" {
		return nil, apierr.New(apierr.Unauthorized, "this broker needs a token; send Authorization: Bearer TOKEN, or the token as the Basic password")
	}
	key := s.config.Tokens.Find(secret)
	switch {
	case key == nil:
		return nil, apierr.New(apierr.Unauthorized, "this broker does not know the token; it is mistyped, revoked, or newer than the broker's last SIGHUP")
	case inQuery && key.AllowsSome(^(access.See | access.Read)):
		return nil, apierr.New(apierr.Forbidden, "%s takes only tokens that can do nothing but read, since URLs end up in logs; token %q can do more", tokenParameter, key.Name)
	}
	return key, nil
}

func headerSecret(r *http.Request) string {
	if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret)
	}
	_, password, _ := r.BasicAuth()
	return password
}

// challenge offers Basic to webhooks, some of which send a password only once
// asked, but not to browsers, which would open a dialogue.
func challenge(w http.ResponseWriter, r *http.Request) {
	w.Header().Add("WWW-Authenticate", `Bearer realm="millrace"`)
	if r.Method == http.MethodPost && r.Header.Get("Origin") == "" {
		w.Header().Add("WWW-Authenticate", `Basic realm="millrace"`)
	}
}

func (p permission) check(key *access.Key, r *http.Request) error {
	switch {
	case p.scope == routeTopic:
		return checkTopic(key, p.right, pathValue(r, "topic"))
	case p.scope == someTopic && !key.AllowsSome(p.right):
		return apierr.New(apierr.Forbidden, "token %q needs %s grant", key.Name, grantsWith[p.right])
	case p.scope == allTopics && !key.Allows(p.right, "*"):
		return apierr.New(apierr.Forbidden, "token %q needs %s grant on all topics (*)", key.Name, grantsWith[p.right])
	}
	return nil
}

func checkTopic(key *access.Key, right access.Right, topic string) error {
	if key.Allows(right, topic) {
		return nil
	}
	return apierr.New(apierr.Forbidden, "token %q needs %s grant on the topic %.200q", key.Name, grantsWith[right], topic)
}

// untilRevoked runs a handler that may wait or stream, and ends it with its token.
func untilRevoked(key *access.Key, h handler, w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	stop := key.OnRevoke(func() { cancel(errRevoked) })
	defer stop()
	err := h(w, r.WithContext(ctx))
	if err != nil && errors.Is(context.Cause(ctx), errRevoked) {
		return errRevoked
	}
	return err
}

// authorize checks a topic that a route of scope someTopic has picked.
func (s *Server) authorize(r *http.Request, right access.Right, topic string) error {
	if s.config.Tokens == nil {
		return nil
	}
	return checkTopic(callerOf(r), right, topic)
}

// visibleTopics returns, on a route of scope someTopic, the topics on which the
// caller has the right, by name.
func (s *Server) visibleTopics(r *http.Request, right access.Right) []cluster.Topic {
	topics := s.broker.Topics()
	if s.config.Tokens == nil {
		return topics
	}
	key := callerOf(r)
	return slices.DeleteFunc(topics, func(t cluster.Topic) bool { return !key.Allows(right, t.Name) })
}

func callerOf(r *http.Request) *access.Key { return r.Context().Value(callerKey{}).(*access.Key) }
