// Package reply writes the body of an HTTP reply. It compresses the body if the body is large,
// the client accepts compression and an encoder is free. Every write has a deadline, so a
// client that stops reading is disconnected.
package reply

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	// minCompressBytes is the size of the smallest body that is compressed.
	minCompressBytes = 4 << 10
	// chunkBytes is how much of the body a client must read before each deadline.
	chunkBytes = 256 << 10
)

// Options describe a reply.
type Options struct {
	Status      int
	ContentType string
	// Live is true for a stream that may be idle for a long time. Such a stream is never
	// compressed, because it would occupy an encoder for as long as it is open.
	Live bool
	// StallTimeout is how long the client may take to read each chunk of the body.
	StallTimeout time.Duration
}

// Writer writes one reply. It sends the status and headers on the first call of Send or
// Finish.
type Writer struct {
	w          http.ResponseWriter
	r          *http.Request
	options    Options
	body       io.Writer // nil until the reply has started
	compressor *compressor
}

// New returns a writer for the reply to r.
func New(w http.ResponseWriter, r *http.Request, o Options) Writer {
	return Writer{w: w, r: r, options: o}
}

// Started reports whether the status has been sent.
func (w *Writer) Started() bool { return w.body != nil }

// Send writes a part of the body and flushes it to the client.
func (w *Writer) Send(part []byte) error {
	if !w.Started() {
		w.start(!w.options.Live, -1)
	}
	err := w.write(part)
	if err == nil && w.compressor != nil {
		err = w.compressor.Flush()
	}
	conn := http.NewResponseController(w.w)
	if err == nil {
		err = conn.Flush()
	}
	if err == nil {
		// Clear the deadline, because HTTP/2 ends a stream at its write deadline even if no
		// write is in progress.
		_ = conn.SetWriteDeadline(time.Time{})
	}
	return err
}

// Finish writes the last part of the body, which may be all of it.
func (w *Writer) Finish(part []byte) error {
	if !w.Started() {
		w.start(len(part) >= minCompressBytes, len(part))
	}
	err := w.write(part)
	if err == nil && w.compressor != nil {
		err = w.compressor.finish()
	}
	return err
}

// start sends the status and headers. size is the length of the body, or negative if that is
// unknown.
func (w *Writer) start(mayCompress bool, size int) {
	header := w.w.Header()
	header["Content-Type"] = []string{w.options.ContentType}
	w.body = w.w
	if mayCompress {
		header.Add("Vary", "Accept-Encoding")
		if encoding := PreferredOffer(w.r.Header["Accept-Encoding"], "zstd", "gzip"); encoding != "" && tryAcquireCompressorSlot(w.r.Context()) {
			header.Set("Content-Encoding", encoding)
			w.compressor = newCompressor(encoding, w.w)
			w.body, size = w.compressor, -1
		}
	}
	if size >= 0 {
		header["Content-Length"] = []string{strconv.Itoa(size)}
	}
	w.w.WriteHeader(w.options.Status)
}

// write writes part in chunks, each with a new deadline. The last deadline stays set, so it
// also covers data that net/http has buffered and sends later.
func (w *Writer) write(part []byte) error {
	if len(part) == 0 {
		w.extendDeadline()
	}
	for chunk := range slices.Chunk(part, chunkBytes) {
		w.extendDeadline()
		if err := writeGathered(w.r, w.body, chunk); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) extendDeadline() {
	// The error is ignored: it occurs only on a closed connection, where the write fails too.
	_ = http.NewResponseController(w.w).SetWriteDeadline(time.Now().Add(w.options.StallTimeout))
}
