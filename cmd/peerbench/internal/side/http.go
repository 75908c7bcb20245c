package side

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
)

// Topic is the topic that Millrace starts with.
const Topic = "bench"

const topicPath = "/v1/topics/" + Topic

// wire is a TCP connection with buffers that are used again and again.
type wire struct {
	net.Conn
	in  *bufio.Reader
	out []byte
}

func dial(addr string) (wire, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return wire{}, err
	}
	return wire{Conn: conn, in: bufio.NewReaderSize(conn, 64<<10)}, nil
}

// flush sends out in one write.
func (w *wire) flush() error {
	_, err := w.Write(w.out)
	w.out = w.out[:0]
	return err
}

// Conn is an HTTP/1.1 connection. Like the one to Redis, it has no pool and no
// goroutines of its own.
type Conn struct {
	wire
	body  []byte
	reply bytes.Buffer
}

func dialHTTP(addr string) (*Conn, error) {
	w, err := dial(addr)
	return &Conn{wire: w}, err
}

// Ask sends a request, and does not wait for its reply.
func (c *Conn) Ask(method, path string, body []byte) error {
	const head = "%s %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
	c.out = append(fmt.Appendf(c.out, head, method, path, len(body)), body...)
	return c.flush()
}

// copyReply fails unless the reply is a success.
func (c *Conn) copyReply(to io.Writer) error {
	reply, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close() //nolint:errcheck // it is read to its end
	if reply.StatusCode >= http.StatusMultipleChoices {
		message, _ := io.ReadAll(reply.Body) // the status says enough without it
		return fmt.Errorf("%s: %s", reply.Status, bytes.TrimSpace(message))
	}
	_, err = io.Copy(to, reply.Body)
	return err
}

// Answer returns the body of the next reply, which the next call overwrites.
func (c *Conn) Answer() ([]byte, error) {
	c.reply.Reset()
	err := c.copyReply(&c.reply)
	return c.reply.Bytes(), err
}

// Call is Ask and Answer.
func (c *Conn) Call(method, path string, body []byte) ([]byte, error) {
	if err := c.Ask(method, path, body); err != nil {
		return nil, err
	}
	return c.Answer()
}

// Send lets the keys pick the partitions.
func (c *Conn) Send(records []Record) error { return c.post(topicPath+"/records", records) }

// SendTo writes to one partition of any topic.
func (c *Conn) SendTo(topic string, partition int, records []Record) error {
	return c.post(fmt.Sprintf("/v1/topics/%s/partitions/%d/records", topic, partition), records)
}

func (c *Conn) post(path string, records []Record) error {
	body := c.body[:0]
	body = append(body, `{"records":[`...)
	for _, r := range records {
		body = append(append(body, `{"key":"`...), r.Key...)
		body = append(append(append(body, `","value":`...), r.Value...), "},"...)
	}
	body = append(body[:len(body)-1], "]}"...)
	c.body = body
	_, err := c.Call(http.MethodPost, path, body)
	return err
}

// once makes one call on a connection of its own.
func once(addr, method, path, body string, reply io.Writer) error {
	c, err := dialHTTP(addr)
	if err != nil {
		return err
	}
	defer c.Close() //nolint:errcheck // the reply is the outcome
	if err := c.Ask(method, path, []byte(body)); err != nil {
		return err
	}
	return c.copyReply(reply)
}
