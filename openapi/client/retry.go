package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	minBackoff = 25 * time.Millisecond
	maxBackoff = time.Second
)

// retry calls attempt until it succeeds, fails in a way that must not be retried, or runs out
// of time. If a failed produce may have stored records, the error matches ErrUncertain.
func (c *Client) retry(ctx context.Context, r request, attempt func(base string) error) error {
	var uncertain bool
	err := c.cycleURLsWithBackoff(ctx, func(base string) (again bool, err error) {
		if err = attempt(base); !wasNotSent(err) {
			c.hasConnected.Store(true)
		}
		if err == nil {
			return false, nil
		}
		uncertain = uncertain || (r.isProduce() && mayHaveWritten(err))
		return wasNotSent(err) || (r.safeToRetry() && isTemporary(err)), err
	})
	if err != nil && uncertain {
		return uncertainError{err}
	}
	if err != nil && !r.safeToRetry() && mayHaveWritten(err) {
		return fmt.Errorf("%w; the request may have taken effect, so check before you repeat it", err)
	}
	return err
}

// cycleURLsWithBackoff calls try with each URL in turn for as long as try asks for another attempt and
// RetryFor has not passed. It sleeps for an increasing time after each round. Every URL is
// tried at least once, even if that takes longer than RetryFor.
func (c *Client) cycleURLsWithBackoff(ctx context.Context, try func(base string) (again bool, err error)) error {
	var deadline time.Time
	index, backoff := int(c.current.Load()), minBackoff
	for tries := 1; ; tries++ {
		again, err := try(c.urls[index])
		if !again || ctx.Err() != nil {
			return err
		}
		index = (index + 1) % len(c.urls)
		c.current.Store(int64(index))
		if tries == 1 {
			deadline = time.Now().Add(c.retryFor)
		}
		switch {
		case tries < len(c.urls):
		case !c.hasConnected.Load():
			return fmt.Errorf("cannot reach a broker: %w", err)
		case time.Now().After(deadline):
			return err
		case tries%len(c.urls) == 0:
			if !sleep(ctx, backoff/2+rand.N(backoff/2)) {
				return err
			}
			backoff = min(2*backoff, maxBackoff)
		}
	}
}

// retryUntil repeats a call for as long as it fails with a temporary error, even beyond
// Config.RetryFor, and tells onError of each such failure. It gives up once stop is closed.
func retryUntil(stop <-chan struct{}, onError func(error), call func() error) error {
	for {
		err := call()
		if err == nil || !isTemporary(err) || isClosed(stop) || errors.Is(err, context.Canceled) {
			return err
		}
		onError(fmt.Errorf("still trying: %w", err))
		select {
		case <-time.After(maxBackoff):
		case <-stop:
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// sleep waits for d. It returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
