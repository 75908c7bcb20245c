package side

import (
	"errors"
	"fmt"
	"strconv"
)

// createGroup creates the consumer group that serves as the queue.
func (r *redis) createGroup() error {
	c, err := r.dial("", false)
	if err != nil {
		return err
	}
	c.out = appendCommand(c.out, "XGROUP", "CREATE", r.streams[0], Queue, "0", "MKSTREAM")
	if err = c.flush(); err == nil {
		err = c.visitReplyStrings(1, func([]byte) {})
	}
	return errors.Join(err, c.Close())
}

// CountAcked returns the sum of the replies to XACK, each of which counts the entries that were
// pending until then.
func (r *redis) CountAcked() (int64, error) { return r.acknowledged.Load(), nil }

// redisWorker is one consumer of the group.
type redisWorker struct {
	*redisConn
	server *redis
	// read is the whole XREADGROUP command, and ack is XACK with its first two arguments.
	read, ack []byte
	// ids holds the IDs of the pending entries, already framed as arguments.
	ids     []byte
	pending int
}

func (r *redis) Worker(limit int) (Worker, error) {
	c, err := r.dial(r.streams[0], false)
	if err != nil {
		return nil, err
	}
	read := appendCommand(nil, "XREADGROUP", "GROUP", Queue, c.LocalAddr().String(), "COUNT", strconv.Itoa(limit), "STREAMS", c.stream, ">")
	return &redisWorker{redisConn: c, server: r, read: read, ack: appendBulkString(appendBulkString(appendBulkString(nil, "XACK"), c.stream), Queue)}, nil
}

// Next sends XACK and XREADGROUP in one write, so that they share a round trip and an fsync.
func (w *redisWorker) Next(visit func([]byte)) (int, error) {
	if err := w.ackAndSend(w.read); err != nil {
		return 0, err
	}
	err := w.visitReplyStrings(1, func(text []byte) {
		switch {
		case isRecordValue(text):
			visit(text)
		case isEntryID(text):
			w.ids = appendBulkString(w.ids, text)
			w.pending++
		}
	})
	return w.pending, err
}

func (w *redisWorker) Ack() error { return w.ackAndSend(nil) }

// ackAndSend acknowledges the pending entries and sends the command in the same write. It leaves
// the command's reply unread.
func (w *redisWorker) ackAndSend(command []byte) error {
	pending := w.pending
	if pending > 0 {
		w.out = append(strconv.AppendInt(append(w.out, '*'), int64(3+pending), 10), "\r\n"...)
		w.out = append(append(w.out, w.ack...), w.ids...)
	}
	w.out, w.ids, w.pending = append(w.out, command...), w.ids[:0], 0
	if err := w.flush(); err != nil || pending == 0 {
		return err
	}
	line, err := w.in.ReadSlice('\n')
	if err != nil {
		return err
	}
	if line[0] != ':' {
		return fmt.Errorf("redis answered %q to XACK", line)
	}
	w.server.acknowledged.Add(int64(parseReplyNumber(line)))
	return nil
}
