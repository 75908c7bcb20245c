// Package body reads a request's body into memory, decompresses it and converts its text to UTF-8. The
// size limit applies after each of these steps. Memory is reserved as the bytes arrive, so a large
// Content-Length alone reserves little. A sender that pauses too long or sends too slowly gets
// a timeout.
package body

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/millrace-mq/millrace/handlers/internal/memory"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	firstBufferBytes  = 32 << 10
	growthFactor      = 4
	minBytesPerSecond = 8 << 10
)

// Limits are the limits on one request body.
type Limits struct {
	// MaxBytes is the largest body, both as sent and after decompression.
	MaxBytes int
	// StallTimeout is how long a sender may pause. It is also how far the sender may fall
	// behind minBytesPerSecond.
	StallTimeout time.Duration
}

// Read returns the request's decompressed body, and adds the memory that it uses to the given
// reservation. The caller must free the buffer and release the reservation.
func Read(w http.ResponseWriter, r *http.Request, limits Limits, reservation *memory.Reservation) (*memory.Buffer, error) {
	decompress, err := decompressFuncFor(r.Header.Get("Content-Encoding"))
	if err != nil {
		return nil, err
	}
	l := bufferLoader{ctx: r.Context(), reservation: reservation, maxBytes: limits.MaxBytes}
	if r.ContentLength > int64(limits.MaxBytes) {
		return nil, l.errTooLarge()
	}
	if r.ContentLength == 0 {
		return memory.GetSized(0), nil
	}
	sender := &deadlineReader{body: r.Body, conn: *http.NewResponseController(w), stall: limits.StallTimeout, start: time.Now()}
	sent, err := l.readAll(sender, int(r.ContentLength))
	if apierr.Is(err, apierr.Overloaded) {
		// Read and discard the rest of the body. Many clients read the reply only after they
		// have sent everything, and would otherwise see a broken connection instead of the
		// error.
		reservation.Release()
		_, _ = io.CopyN(io.Discard, sender, int64(limits.MaxBytes)+1)
	}
	if err != nil || decompress == nil || len(sent.B) == 0 {
		return sent, err
	}
	defer sent.Free()
	l.otherBufferBytes = cap(sent.B)
	return decompress(l, sent.B)
}

// bufferLoader reads data into pooled buffers. It enforces the size limit, and reserves memory
// for each buffer before it allocates the buffer.
type bufferLoader struct {
	ctx              context.Context
	reservation      *memory.Reservation
	maxBytes         int
	otherBufferBytes int // the memory that the request's other buffers use
}

func (l bufferLoader) reserveAndGetBuffer(n int) (*memory.Buffer, error) {
	if err := l.reservation.GrowTo(l.ctx, l.otherBufferBytes+memory.Capacity(n)); err != nil {
		return nil, err
	}
	return memory.GetSized(n), nil
}

// readAll reads src until EOF. size is the expected length, or negative if that is unknown.
func (l bufferLoader) readAll(src io.Reader, size int) (*memory.Buffer, error) {
	// The extra byte lets the last read either reach EOF or show that the body is too long.
	maxBufferBytes := l.maxBytes + 1
	if size >= 0 {
		maxBufferBytes = size + 1
	}
	buf, err := l.reserveAndGetBuffer(min(firstBufferBytes, maxBufferBytes))
	for err == nil {
		var n int
		n, err = src.Read(buf.B[len(buf.B):cap(buf.B)])
		buf.B = buf.B[:len(buf.B)+n]
		switch {
		case len(buf.B) >= maxBufferBytes:
			err = l.errTooLarge()
		case errors.Is(err, io.EOF):
			return buf, nil
		case err == nil && len(buf.B) == cap(buf.B):
			buf, err = l.grow(buf, min(growthFactor*len(buf.B), maxBufferBytes))
		}
	}
	return nil, err
}

func (l bufferLoader) grow(old *memory.Buffer, n int) (*memory.Buffer, error) {
	defer old.Free()
	buf, err := l.reserveAndGetBuffer(n)
	if err == nil {
		buf.B = append(buf.B, old.B...)
	}
	return buf, err
}

func (l bufferLoader) errTooLarge() error {
	return apierr.New(apierr.RequestTooLarge,
		"the body is over the limit of %d bytes, counted after inflating and as UTF-8; split it into several requests", l.maxBytes)
}

// deadlineReader sets a deadline before each read. It returns a timeout if the sender pauses
// too long or sends too slowly on average.
type deadlineReader struct {
	body      io.Reader
	conn      http.ResponseController
	stall     time.Duration
	start     time.Time
	readBytes int
}

func (p *deadlineReader) Read(dst []byte) (int, error) {
	allowedTime := time.Duration(p.readBytes/minBytesPerSecond) * time.Second
	// The error is ignored: it occurs only on a closed connection, where the read fails too.
	_ = p.conn.SetReadDeadline(p.start.Add(min(allowedTime, time.Since(p.start)) + p.stall))
	n, err := p.body.Read(dst)
	p.readBytes += n
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return n, apierr.New(apierr.Timeout,
			"the body stopped arriving after %d bytes; it may pause for %s and must average %d bytes a second",
			p.readBytes, p.stall, minBytesPerSecond)
	default:
		return n, apierr.New(apierr.InvalidRequest, "the body broke off after %d bytes: %v", p.readBytes, err)
	}
}
