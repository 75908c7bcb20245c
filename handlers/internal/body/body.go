// Package body reads a request's body into memory and inflates it. A body is
// bounded in size before and after inflating, is charged to a budget as its
// bytes arrive, not as its sender announces them, and must keep arriving.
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

// Limits bound one body.
type Limits struct {
	// MaxBytes holds both as sent and inflated.
	MaxBytes int
	// Stall is how long a sender may pause, or fall behind the lowest rate.
	Stall time.Duration
}

// Read returns the request's inflated body, charged to the reservation. The caller
// frees the buffer and releases the reservation.
func Read(w http.ResponseWriter, r *http.Request, limits Limits, reservation *memory.Reservation) (*memory.Buffer, error) {
	inflate, err := inflaterFor(r.Header.Get("Content-Encoding"))
	if err != nil {
		return nil, err
	}
	f := filler{ctx: r.Context(), reservation: reservation, maxBytes: limits.MaxBytes}
	if r.ContentLength > int64(limits.MaxBytes) {
		return nil, f.tooLarge()
	}
	if r.ContentLength == 0 {
		return memory.Sized(0), nil
	}
	sender := &pacedReader{body: r.Body, conn: *http.NewResponseController(w), stall: limits.Stall, start: time.Now()}
	sent, err := f.fill(sender, int(r.ContentLength))
	if apierr.Is(err, apierr.Overloaded) {
		// Many clients read no reply until they have sent everything, and would
		// see a broken connection in place of the refusal.
		reservation.Release()
		_, _ = io.CopyN(io.Discard, sender, int64(limits.MaxBytes)+1)
	}
	if err != nil || inflate == nil || len(sent.B) == 0 {
		return sent, err
	}
	defer sent.Free()
	f.heldBytes = cap(sent.B)
	return inflate(f, sent.B)
}

// filler makes buffers under a size limit and a reservation.
type filler struct {
	ctx         context.Context
	reservation *memory.Reservation
	maxBytes    int
	heldBytes   int // by the request's other buffers
}

func (f filler) buffer(n int) (*memory.Buffer, error) {
	if err := f.reservation.GrowTo(f.ctx, f.heldBytes+memory.Capacity(n)); err != nil {
		return nil, err
	}
	return memory.Sized(n), nil
}

// fill reads src to its end. size is its length, or negative if unknown.
func (f filler) fill(src io.Reader, size int) (*memory.Buffer, error) {
	// The spare byte leaves room for the read that finds the end, or the excess.
	ceiling := f.maxBytes + 1
	if size >= 0 {
		ceiling = size + 1
	}
	buf, err := f.buffer(min(firstBufferBytes, ceiling))
	for err == nil {
		var n int
		n, err = src.Read(buf.B[len(buf.B):cap(buf.B)])
		buf.B = buf.B[:len(buf.B)+n]
		switch {
		case len(buf.B) >= ceiling:
			err = f.tooLarge()
		case errors.Is(err, io.EOF):
			return buf, nil
		case err == nil && len(buf.B) == cap(buf.B):
			buf, err = f.grow(buf, min(growthFactor*len(buf.B), ceiling))
		}
	}
	return nil, err
}

func (f filler) grow(old *memory.Buffer, n int) (*memory.Buffer, error) {
	defer old.Free()
	buf, err := f.buffer(n)
	if err == nil {
		buf.B = append(buf.B, old.B...)
	}
	return buf, err
}

func (f filler) tooLarge() error {
	return apierr.New(apierr.RequestTooLarge,
		"the body is over the limit of %d bytes, counted after inflating; split it into several requests", f.maxBytes)
}

// pacedReader fails once its sender stalls or trickles.
type pacedReader struct {
	body      io.Reader
	conn      http.ResponseController
	stall     time.Duration
	start     time.Time
	readBytes int
}

func (p *pacedReader) Read(dst []byte) (int, error) {
	earned := time.Duration(p.readBytes/minBytesPerSecond) * time.Second
	// Setting a deadline fails only on a closed connection, as the read then does.
	_ = p.conn.SetReadDeadline(p.start.Add(min(earned, time.Since(p.start)) + p.stall))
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
