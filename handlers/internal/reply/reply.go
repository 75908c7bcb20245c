// Package reply writes a reply's body: compressed if it is large, the client
// accepts that and an encoder is free, and under deadlines, so that a client
// that stops reading is cut off.
package reply

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"
)

const (
	// minCompressBytes is the size from which compression pays.
	minCompressBytes = 4 << 10
	// pieceBytes is how much a client must take within Options.Stall.
	pieceBytes = 256 << 10
)

// Options describe a reply.
type Options struct {
	Status      int
	ContentType string
	// Live marks a stream that may idle for long. It is never compressed, since
	// it would hold on to its compressor.
	Live bool
	// Stall is how long the client may take over each piece of the body.
	Stall time.Duration
}

// Writer writes one reply. It sends nothing, not even the status, before its
// first call.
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

// Send writes a part of the body, and passes it on to the client at once.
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
		// HTTP/2 ends a stream at its deadline even while nothing is being written.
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

// start sends the header. size is the body's, or negative if unknown.
func (w *Writer) start(large bool, size int) {
	header := w.w.Header()
	header["Content-Type"] = []string{w.options.ContentType}
	w.body = w.w
	if large {
		header.Add("Vary", "Accept-Encoding")
		if encoding := Preferred(w.r.Header["Accept-Encoding"], "zstd", "gzip"); encoding != "" && takeCompressorTurn(w.r.Context()) {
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

// write leaves a deadline set, for whatever is still buffered.
func (w *Writer) write(part []byte) error {
	if len(part) == 0 {
		w.extendDeadline()
	}
	for piece := range slices.Chunk(part, pieceBytes) {
		w.extendDeadline()
		if _, err := w.body.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) extendDeadline() {
	// This fails only on a closed connection, as the write then does.
	_ = http.NewResponseController(w.w).SetWriteDeadline(time.Now().Add(w.options.Stall))
}
