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

// permission is what a route requires of its callers when the server has tokens. The zero
// value allows nobody.
type permission struct {
	right access.Right
	scope topicScope
	// tokenInQuery allows the token in the query string if the reply is an event stream.
	tokenInQuery bool
}

// topicScope says on which topics a token must have a permission's right.
type topicScope int

const (
	// routeTopic requires the right on the topic that the path names.
	routeTopic topicScope = iota
	// someTopic requires the right on at least one topic. The handler then checks each topic
	// that it uses, with Env.Authorize or Env.VisibleTopics.
	someTopic
	// allTopics requires a grant with the pattern "*".
	allTopics
	// noToken requires no token at all.
	noToken
)

// These are the permissions that the route table uses.
var (
	anyone       = permission{scope: noToken}
	anyToken     = permission{right: access.See, scope: someTopic}
	mayCreate    = permission{right: access.Admin, scope: someTopic}
	maySee       = permission{right: access.See}
	mayRead      = permission{right: access.Read}
	mayStream    = permission{right: access.Read, tokenInQuery: true}
	mayConsume   = permission{right: access.Consume}
	mayWrite     = permission{right: access.Write}
	mayAdmin     = permission{right: access.Admin}
	clusterAdmin = permission{right: access.Admin, scope: allTopics}
)

var errRevoked = apierr.New(apierr.Unauthorized, "the token was revoked or changed during this request")

// requirePermission wraps h so that it runs only for callers that have the permission. The check uses
// only the request and the token, so a refusal does not reveal whether a topic exists.
func (s *Server) requirePermission(p permission, h endpoint.Handler) endpoint.Handler {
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
			err = runUntilTokenRevoked(key, h, w, r)
		default:
			err = h(w, r)
		}
		if apierr.Is(err, apierr.Unauthorized) {
			offerAuthSchemes(w, r)
		}
		return err
	}
}

// authenticate returns the key of the token that the request carries.
func (s *Server) authenticate(r *http.Request, p permission) (*access.Key, error) {
	secret, inQuery := secretFromAuthHeader(r), false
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

// secretFromAuthHeader returns the Bearer token or the Basic password of the request, or "".
func secretFromAuthHeader(r *http.Request) string {
	if scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret)
	}
	_, password, _ := r.BasicAuth()
	return password
}

// offerAuthSchemes sets WWW-Authenticate on a 401 reply. It offers Basic to webhook senders,
// because some of them send their password only after being asked for it. It does not offer
// Basic to browsers, which would open a login dialog.
func offerAuthSchemes(w http.ResponseWriter, r *http.Request) {
	w.Header().Add("WWW-Authenticate", `Bearer realm="millrace"`)
	if r.Method == http.MethodPost && r.Header.Get("Origin") == "" {
		w.Header().Add("WWW-Authenticate", `Basic realm="millrace"`)
	}
}

// check returns a forbidden error unless the caller's access token has the permission.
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

// runUntilTokenRevoked runs a handler that may wait or stream, and cancels the request if the
// caller's token is revoked in the meantime.
func runUntilTokenRevoked(key *access.Key, h endpoint.Handler, w http.ResponseWriter, r *http.Request) error {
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
