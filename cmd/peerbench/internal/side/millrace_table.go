package side

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"time"
)

// RewriteLimitFlag is the broker's flag that limits the rate of compaction and compression.
const RewriteLimitFlag = "--rewrite-bytes-per-second"

// AppendTableKey appends the key of row number n of a table. All such keys have the same length.
func AppendTableKey(dst []byte, n int) []byte { return fmt.Appendf(dst, "user-%09d", n) }

// CreateTable makes Topic as a compacted topic with one partition.
func (b *Broker) CreateTable() error { return b.createTopic(Topic, 1, 1, true) }

// AlterTopic changes the settings of Topic, which are given as a JSON object.
func (b *Broker) AlterTopic(settings string) error {
	return callOnNewConnection(b.addr, http.MethodPatch, topicPath, settings, io.Discard)
}

// CompactUntil asks the broker to compact and compress Topic, and waits until done is true of its
// first partition. If the benchmark's time runs out, the broker is killed, which ends the wait.
func (b *Broker) CompactUntil(done func(Partition) bool) error {
	if err := callOnNewConnection(b.addr, http.MethodPost, topicPath+"/compact", "", io.Discard); err != nil {
		return err
	}
	for {
		if p, err := b.FirstPartition(); err != nil || done(p) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// GetRow reads row number n of a table by its key, and checks that the reply has that key.
func (c *HTTPConn) GetRow(n int) error {
	c.body = AppendTableKey(c.body[:0], n)
	reply, err := c.Call(http.MethodGet, topicPath+"/keys/"+string(c.body), nil)
	if err == nil && !bytes.Contains(reply, c.body) {
		return fmt.Errorf("the key %s gave %.200s", c.body, reply)
	}
	return err
}

// GetRecord reads the record at one offset of partition 0.
func (c *HTTPConn) GetRecord(offset int) error {
	_, err := c.Call(http.MethodGet, fmt.Sprint(topicPath+"/partitions/0/records/", offset), nil)
	return err
}

// SendLine produces a line of text to Topic as one record.
func (c *HTTPConn) SendLine(line []byte) error {
	_, err := c.Call(http.MethodPost, topicPath+"/values?format=text", line)
	return err
}

// FetchNextOffset makes one fetch from partition 0, and returns the offset at which the next one
// starts. Unlike FetchAndCount, it works whatever the values hold.
func (c *HTTPConn) FetchNextOffset(offset int64) (next int64, err error) {
	const field = `"next_offset":`
	reply, err := c.Call(http.MethodGet, FetchPath(0, offset), nil)
	if err == nil {
		_, err = fmt.Sscanf(string(reply[max(0, bytes.LastIndex(reply, []byte(field))):]), field+"%d", &next)
	}
	return next, err
}
