package produce

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestALazyTimeoutCountsFromItsCreation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, ctx := time.Now(), withLazyTimeout(t.Context(), time.Minute)
		defer ctx.stop()
		time.Sleep(40 * time.Second)
		child, cancel := context.WithCancel(ctx)
		defer cancel()
		if <-child.Done(); time.Since(start) != time.Minute || !errors.Is(child.Err(), context.DeadlineExceeded) {
			t.Errorf("after %v: %v", time.Since(start), child.Err())
		}
	})
}

func TestALazyTimeoutEndsWithItsParentOrWhenStopped(t *testing.T) {
	parent, cancel := context.WithCancel(t.Context())
	orphan, unused, used := withLazyTimeout(parent, time.Hour), withLazyTimeout(t.Context(), time.Hour), withLazyTimeout(t.Context(), time.Hour)
	defer orphan.stop()
	if err := used.Err(); err != nil {
		t.Fatal(err)
	}
	cancel()
	unused.stop()
	used.stop()
	for i, ctx := range []context.Context{orphan, unused, used} {
		if !errors.Is(ctx.Err(), context.Canceled) {
			t.Errorf("context %d: %v", i, ctx.Err())
		}
	}
}
