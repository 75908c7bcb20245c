// Package pause is the wait between two tries of anything, which ends with its context.
package pause

import (
	"context"
	"time"
)

// For waits out d, and reports whether ctx is still running.
func For(ctx context.Context, d time.Duration) bool { return ForOrUntil(ctx, d, nil) }

// ForOrUntil is For, cut short when news closes.
func ForOrUntil(ctx context.Context, d time.Duration, news <-chan struct{}) bool {
	select {
	case <-news:
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
