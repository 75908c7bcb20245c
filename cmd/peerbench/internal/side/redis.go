package side

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"github.com/millrace-mq/millrace/cmd/peerbench/internal/proc"
)

type redis struct {
	serverProcesses
	addr    string
	streams []string
	// acknowledged counts the entries that workers have acknowledged, according to the replies to
	// XACK.
	acknowledged atomic.Int64
}

// startRedis starts Redis with an fsync before every reply. Snapshots and rewrites of the
// append-only file are turned off, because they would only slow it down.
func startRedis(ctx context.Context, s Setup) (_ System, err error) {
	addrs, err := proc.FreeAddrs(1)
	if err != nil {
		return nil, err
	}
	r := &redis{addr: addrs[0], streams: streamNames(s.Partitions)}
	defer r.killOnError(&err)
	host, port, _ := net.SplitHostPort(r.addr) // an address from FreeAddrs is always valid
	server, err := r.start(ctx, filepath.Join(s.Dir, "redis.log"), s.Redis, "--bind", host, "--port", port, "--dir", s.Dir,
		"--appendonly", "yes", "--appendfsync", "always", "--save", "", "--auto-aof-rewrite-percentage", "0")
	if err != nil {
		return nil, err
	}
	err = server.PollUntilOK(func() error { _, err := r.CountStored(); return err })
	if err == nil && s.Queue != "" {
		err = r.createGroup()
	}
	return r, err
}

func (r *redis) dial(stream string, tail bool) (*redisConn, error) {
	w, err := dialBuffered(r.addr)
	return &redisConn{bufferedConn: w, streams: r.streams, stream: stream, tail: tail, lastID: []byte("0-0")}, err
}

func (r *redis) Producer() (Producer, error) { return r.dial("", false) }

func (r *redis) Reader(tail bool) (Reader, error) { return r.dial(r.streams[0], tail) }

func (r *redis) CountStored() (total int64, err error) {
	for _, stream := range r.streams {
		c, err := r.dial(stream, false)
		if err != nil {
			return 0, err
		}
		defer c.Close() //nolint:errcheck // a failed close does not affect the replies
		for records := BatchRecords; records == BatchRecords; total += int64(records) {
			if records, err = c.Next(func([]byte) {}); err != nil {
				return 0, err
			}
		}
	}
	return total, nil
}

// redisConn implements the RESP2 protocol directly, because a general client would allocate for
// each entry and take CPU time from Redis.
type redisConn struct {
	bufferedConn
	streams []string // the streams that Send writes to

	stream string // the stream that Next reads
	tail   bool
	lastID []byte
}

// Send pipelines one XADD command for each record. The record's key is the entry's only
// field name, which makes the shortest command and reply.
func (c *redisConn) Send(records []Record) error {
	for _, r := range records {
		c.out = appendBulkString(append(c.out, "*5\r\n$4\r\nXADD\r\n"...), c.streams[r.keyHash%len(c.streams)])
		c.out = appendBulkString(appendBulkString(append(c.out, "$1\r\n*\r\n"...), r.Key), r.Value)
	}
	if err := c.flush(); err != nil {
		return err
	}
	return c.visitReplyStrings(len(records), func([]byte) {})
}

func (c *redisConn) Next(visit func([]byte)) (records int, err error) {
	count := strconv.Itoa(BatchRecords)
	command := []string{"XRANGE", c.stream, "(" + string(c.lastID), "+", "COUNT", count}
	if c.tail {
		command = []string{"XREAD", "COUNT", count, "BLOCK", "0", "STREAMS", c.stream, string(c.lastID)}
	}
	c.out = appendCommand(c.out, command...)
	if err := c.flush(); err != nil {
		return 0, err
	}
	err = c.visitReplyStrings(1, func(text []byte) {
		switch {
		case isRecordValue(text):
			records++
			visit(text)
		case isEntryID(text):
			c.lastID = append(c.lastID[:0], text...)
		}
	})
	return records, err
}

// The strings of a reply differ in their first byte. Values start with a brace, entry IDs with a
// digit, and keys and streams with a letter.
func isRecordValue(text []byte) bool { return text[0] == '{' }
func isEntryID(text []byte) bool     { return text[0] <= '9' }

func appendCommand(out []byte, words ...string) []byte {
	out = fmt.Appendf(out, "*%d\r\n", len(words))
	for _, word := range words {
		out = appendBulkString(out, word)
	}
	return out
}

// parseReplyNumber returns the number in a line of a reply. The -1 of a null array counts as 0.
func parseReplyNumber(line []byte) (n int) {
	if line[1] == '-' {
		return 0
	}
	for _, digit := range line[1 : len(line)-2] {
		n = n*10 + int(digit-'0')
	}
	return n
}

func appendBulkString[T string | []byte](out []byte, text T) []byte {
	out = strconv.AppendInt(append(out, '$'), int64(len(text)), 10)
	return append(append(append(out, "\r\n"...), text...), "\r\n"...)
}

// visitReplyStrings reads replies that consist of arrays and strings, and calls visit with each string.
func (c *redisConn) visitReplyStrings(replies int, visit func([]byte)) error {
	for left := replies; left > 0; left-- {
		line, err := c.in.ReadSlice('\n')
		if err != nil {
			return err
		}
		switch size := parseReplyNumber(line); line[0] {
		case '+': // a status such as OK
		case '*':
			left += size
		case '$':
			text, err := c.in.Peek(size + 2)
			if err != nil {
				return err
			}
			visit(text[:size])
			_, _ = c.in.Discard(len(text)) // cannot fail after the Peek
		default:
			return fmt.Errorf("redis answered %s", bytes.TrimSpace(line))
		}
	}
	return nil
}
