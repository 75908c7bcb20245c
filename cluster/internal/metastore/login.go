package metastore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/millrace-mq/millrace/cluster/internal/pause"
)

// Each login costs etcd a bcrypt, so logins are spaced even if etcd refuses every token.
const (
	// loginGap is the least time between the end of a login and the start of the next.
	loginGap = 250 * time.Millisecond
	// refusedLoginGap takes its place after etcd has refused the password.
	refusedLoginGap = 5 * time.Second
)

// authToken is the result of one login. Its text is empty before the first login, and while etcd
// has authentication turned off.
type authToken struct{ text string }

func (t *authToken) addTo(ctx context.Context) context.Context {
	if t.text == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, t.text)
}

// login holds the token that all of a connection's calls share.
type login struct {
	token atomic.Pointer[authToken]

	mu sync.Mutex
	// latest is the login that is under way or was the last to end. It is nil before the first.
	latest *loginAttempt
}

// loginAttempt is one login. Its other fields may be read once done is closed.
type loginAttempt struct {
	done    chan struct{}
	err     error
	endedAt time.Time
}

// replaceToken returns nil once the connection has a newer token than the one that etcd refused.
func (c *connection) replaceToken(ctx context.Context, refused *authToken) error {
	attempt := c.startLogin(refused)
	select {
	case <-attempt.done:
		return attempt.err
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// startLogin returns the login that replaces the refused token, and starts it if no other caller
// has. The login runs on its own goroutine, so that a caller's short deadline does not waste it.
func (c *connection) startLogin(refused *authToken) *loginAttempt {
	c.login.mu.Lock()
	defer c.login.mu.Unlock()
	var wait time.Duration
	if latest := c.login.latest; latest != nil {
		select {
		case <-latest.done:
		default:
			return latest
		}
		age := time.Since(latest.endedAt)
		if c.login.token.Load() != refused || isAny(latest.err, rpctypes.ErrAuthFailed) && age < refusedLoginGap {
			return latest
		}
		wait = loginGap - age
	}
	attempt := &loginAttempt{done: make(chan struct{})}
	c.login.latest = attempt
	go func() { // Closing the connection ends both the wait and the call.
		defer close(attempt.done)
		pause.For(c.ctx, wait)
		attempt.err = c.authenticate()
		attempt.endedAt = time.Now()
	}()
	return attempt
}

func (c *connection) authenticate() error {
	ctx, cancel := context.WithTimeout(c.ctx, callTimeout)
	defer cancel()
	request := &etcdserverpb.AuthenticateRequest{Name: c.options.User, Password: c.options.Password}
	return c.retry(ctx, slowCall, func(ctx context.Context, r *route) (mayRepeat bool, err error) {
		reply, err := etcdserverpb.NewAuthClient(r.conn()).Authenticate(ctx, request)
		if err != nil && !isAny(err, rpctypes.ErrAuthNotEnabled) {
			return true, err
		}
		c.login.token.Store(&authToken{reply.GetToken()})
		return true, nil
	})
}
