package handlers

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/millrace-mq/millrace/handlers/access"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/fetch"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// permission is what a route asks of its callers when tokens are on. The zero
// value admits nobody.
type permission struct {
	right access.Right
	scope scope
	// tokenInQuery admits TokenParameter if the reply is an event stream.
	tokenInQuery bool
}

// scope is where a token must have a permission's right.
type scope int

const (
	routeTopic scope = iota
	someTopic        // the handler picks the topics, with authorize or VisibleTopics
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

var errRevoked = apierr.New(apierr.Unauthorized, "the token was revoked or changed during this request")

// require runs h for callers that have the permission. It looks at nothing but
// the request, so a refusal does not tell whether a topic exists.
func (s *Server) require(p permission, h endpoint.Handler) endpoint.Handler {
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
			err = h(w, endpoint.WithCaller(r, key))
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
		q := endpoint.QueryOf(r)
		if secret, inQuery = q.Lookup(endpoint.TokenParameter); inQuery && (!p.tokenInQuery || fetch.ReplyType(r, q) != endpoint.TypeEvents) {
			return nil, apierr.New(apierr.Unauthorized, "only event streams take %s; send Authorization: Bearer TOKEN", endpoint.TokenParameter)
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
		return nil, apierr.New(apierr.Forbidden, "%s takes only tokens that can do nothing but read, since URLs end up in logs; token %q can do more", endpoint.TokenParameter, key.Name)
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
		return endpoint.CheckRight(key, p.right, endpoint.PathValue(r, "topic"))
	case p.scope == someTopic && !key.AllowsSome(p.right):
		return apierr.New(apierr.Forbidden, "token %q needs %s grant", key.Name, endpoint.GrantsWith[p.right])
	case p.scope == allTopics && !key.Allows(p.right, "*"):
		return apierr.New(apierr.Forbidden, "token %q needs %s grant on all topics (*)", key.Name, endpoint.GrantsWith[p.right])
	}
	return nil
}

// untilRevoked runs a handler that may wait or stream, and ends it with its token.
func untilRevoked(key *access.Key, h endpoint.Handler, w http.ResponseWriter, r *http.Request) error {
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
