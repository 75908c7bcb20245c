package side

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"time"
)

// Topic is the name of the topic that the benchmark creates in Millrace.
const Topic = "bench"

const topicPath = "/v1/topics/" + Topic

// ErrNotFound is wrapped by the error for a reply with the status 404.
var ErrNotFound = errors.New("404 Not Found")

// bufferedConn is a TCP connection with reusable read and write buffers.
type bufferedConn struct {
	net.Conn
	in  *bufio.Reader
	out []byte
}

func dialBuffered(addr string) (bufferedConn, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return bufferedConn{}, err
	}
	return bufferedConn{Conn: conn, in: bufio.NewReaderSize(conn, 64<<10)}, nil
}

// flush sends the contents of w.out in one write.
func (w *bufferedConn) flush() error {
	_, err := w.Write(w.out)
	w.out = w.out[:0]
	return err
}

// HTTPConn is an HTTP/1.1 connection. Like redisConn, it has no pool and starts no goroutines.
type HTTPConn struct {
	bufferedConn
	body  []byte
	reply bytes.Buffer
	sized io.LimitedReader // reads a reply's body, unless that is chunked
	// source, unless it is empty, is the source of every record sent. sequence is that of the last.
	source   string
	sequence int64
}

func dialHTTP(addr string) (*HTTPConn, error) {
	w, err := dialBuffered(addr)
	return &HTTPConn{bufferedConn: w}, err
}

// WriteRequest sends a request, and does not wait for its reply.
func (c *HTTPConn) WriteRequest(method, path string, body []byte) error {
	const head = "%s %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
	c.out = append(fmt.Appendf(c.out, head, method, path, len(body)), body...)
	return c.flush()
}

// readReplyHead reads a reply's status line and headers, and returns the status and the body. It
// looks only at the headers that frame the body, and expects them as Go's HTTP server spells them.
// http.ReadResponse would allocate for every header, which the Redis client has no need to do.
func (c *HTTPConn) readReplyHead() (status int, body io.Reader, err error) {
	line, err := c.in.ReadSlice('\n')
	if err != nil {
		return 0, nil, err
	}
	rest, isHTTP := bytes.CutPrefix(line, []byte("HTTP/1.1 "))
	if status, err = strconv.Atoi(string(rest[:min(3, len(rest))])); err != nil || !isHTTP {
		return 0, nil, fmt.Errorf("the reply begins with %q", line)
	}
	c.sized = io.LimitedReader{R: c.in}
	for body = &c.sized; err == nil && len(line) > len("\r\n"); line, err = c.in.ReadSlice('\n') {
		if length, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			if c.sized.N, err = strconv.ParseInt(string(bytes.TrimSpace(length)), 10, 64); err != nil {
				break
			}
		} else if string(line) == "Transfer-Encoding: chunked\r\n" {
			body = httputil.NewChunkedReader(c.in)
		}
	}
	return status, body, err
}

// copyReply copies the body of the next reply to the writer. It fails unless the status is a
// success.
func (c *HTTPConn) copyReply(to io.Writer) error {
	status, body, err := c.readReplyHead()
	if err != nil {
		return err
	}
	if status >= http.StatusMultipleChoices {
		to = new(bytes.Buffer)
	}
	if _, err = io.Copy(to, body); err == nil && body != io.Reader(&c.sized) {
		_, err = c.in.Discard(len("\r\n")) // the empty line after the last chunk
	}
	switch {
	case err != nil:
		return err
	case c.sized.N > 0:
		return io.ErrUnexpectedEOF
	case status == http.StatusNotFound:
		return fmt.Errorf("%w: %s", ErrNotFound, bytes.TrimSpace(to.(*bytes.Buffer).Bytes()))
	case status >= http.StatusMultipleChoices:
		return fmt.Errorf("%d %s: %s", status, http.StatusText(status), bytes.TrimSpace(to.(*bytes.Buffer).Bytes()))
	}
	return nil
}

// ReadReply returns the body of the next reply. The next call overwrites those bytes.
func (c *HTTPConn) ReadReply() ([]byte, error) {
	c.reply.Reset()
	err := c.copyReply(&c.reply)
	return c.reply.Bytes(), err
}

// Call sends a request and returns the body of its reply.
func (c *HTTPConn) Call(method, path string, body []byte) ([]byte, error) {
	if err := c.WriteRequest(method, path, body); err != nil {
		return nil, err
	}
	return c.ReadReply()
}

// Send produces the records to Topic, where their keys select the partitions.
func (c *HTTPConn) Send(records []Record) error { return c.postRecords(topicPath+"/records", records) }

// SendDelayed is like Send, but queues hold the records for the given time.
func (c *HTTPConn) SendDelayed(records []Record, delay time.Duration) error {
	return c.postRecords(topicPath+"/records?delay="+delay.String(), records)
}

// SendToPartition writes to one partition of any topic.
func (c *HTTPConn) SendToPartition(topic string, partition int, records []Record) error {
	return c.postRecords(fmt.Sprintf("/v1/topics/%s/partitions/%d/records", topic, partition), records)
}

func (c *HTTPConn) postRecords(path string, records []Record) error {
	body := c.body[:0]
	body = append(body, `{"records":[`...)
	for _, r := range records {
		body = append(append(body, `{"key":"`...), r.Key...)
		body = append(append(body, `","value":`...), r.Value...)
		if c.source != "" {
			c.sequence++
			body = append(append(body, `,"source":"`...), c.source...)
			body = strconv.AppendInt(append(body, `","sequence":`...), c.sequence, 10)
		}
		body = append(body, "},"...)
	}
	body = append(body[:len(body)-1], "]}"...)
	c.body = body
	_, err := c.Call(http.MethodPost, path, body)
	return err
}

// callOnNewConnection makes one call on a new connection, and then closes it.
func callOnNewConnection(addr, method, path, body string, reply io.Writer) error {
	c, err := dialHTTP(addr)
	if err != nil {
		return err
	}
	defer c.Close() //nolint:errcheck // a failed close does not affect the reply
	if err := c.WriteRequest(method, path, []byte(body)); err != nil {
		return err
	}
	return c.copyReply(reply)
}
