// Package pause provides sleeps that end early when their context ends, for use between retries.
package pause

import (
	"context"
	"time"
)

// For sleeps for d or until ctx ends. It returns false if ctx has ended.
func For(ctx context.Context, d time.Duration) bool { return ForOrUntil(ctx, d, nil) }

// ForOrUntil is like For, but also returns early when it can receive from wake.
func ForOrUntil(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-wake:
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
