package detector

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/millrace-mq/millrace/cluster/internal/pause"
	"github.com/millrace-mq/millrace/cluster/internal/peer"
)

const (
	// The wait before a watch connects again starts at firstRedialDelay, and doubles up to
	// maxRedialDelay. It starts low because a dying process may close its port a moment after its
	// connections.
	firstRedialDelay = time.Millisecond
	maxRedialDelay   = 500 * time.Millisecond
	// keepAliveInterval is how often a watch sends a byte, so that no proxy closes it as idle.
	keepAliveInterval = time.Second
)

// watch is this broker's connection to another broker during one of that broker's registrations.
type watch struct {
	remote peer.Remote
	logger *slog.Logger
	stop   func()

	mu sync.Mutex
	// refused is closed while the watch has evidence, and replaced when the watch connects again.
	refused chan struct{}
}

// run keeps the connection open until ctx ends, and records the evidence.
func (w *watch) run(ctx context.Context) {
	wasOpen := false
	for delay := firstRedialDelay; pause.For(ctx, delay); delay = min(2*delay, maxRedialDelay) {
		stream, err := watchStream.Open(ctx, w.remote)
		switch {
		case err == nil:
			if w.setEvidence(false) {
				w.logger.Info("a broker whose port refused connections accepts them again")
			}
			wasOpen = true
			opened := time.Now()
			keepOpen(ctx, stream)
			delay = max(delay-time.Since(opened), firstRedialDelay)
		case wasOpen && errors.Is(err, peer.ErrRefused):
			if w.setEvidence(true) {
				w.logger.Info("lost the connection to a broker, and its port refuses new ones")
			}
		}
	}
}

// setEvidence records whether the watch has evidence, and reports whether that is a change.
func (w *watch) setEvidence(has bool) (changed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case <-w.refused:
		if !has {
			w.refused = make(chan struct{})
		}
		return !has
	default:
		if has {
			close(w.refused)
		}
		return has
	}
}

// awaitEvidence waits until the watch has evidence. It returns false if ctx ends first.
func (w *watch) awaitEvidence(ctx context.Context) bool {
	w.mu.Lock()
	refused := w.refused
	w.mu.Unlock()
	select {
	case <-refused:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// keepOpen returns, with the stream closed, when the stream has failed or ctx has ended.
func keepOpen(ctx context.Context, stream io.ReadWriteCloser) {
	ctx, cancel := context.WithCancel(ctx)
	var reader sync.WaitGroup
	reader.Go(func() {
		defer cancel()
		discardUntilClosed(ctx, stream)
	})
	for pause.For(ctx, keepAliveInterval) {
		if _, err := stream.Write([]byte{0}); err != nil {
			cancel()
		}
	}
	reader.Wait()
}

// discardUntilClosed reads from the stream until it fails or ctx ends, and closes it. Errors are
// ignored, because a watch carries no data and it does not matter why it ended.
func discardUntilClosed(ctx context.Context, stream io.ReadWriteCloser) {
	closeStream := func() { _ = stream.Close() }
	defer closeStream()
	defer context.AfterFunc(ctx, closeStream)()
	_, _ = io.Copy(io.Discard, stream)
}
