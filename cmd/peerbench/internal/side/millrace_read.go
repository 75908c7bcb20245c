package side

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
)

// CountRecords counts the records of a reply by their braces: one opens the reply,
// and two each record. A search for longer text would cost as much as the broker's work.
func CountRecords(reply []byte) int { return bytes.Count(reply, []byte{'{'}) / 2 }

// FetchPath is the route that reads a partition of Topic, or waits to.
func FetchPath(partition int, offset int64) string {
	return fmt.Sprintf("%s/partitions/%d/records?offset=%d&limit=%d&wait=60s", topicPath, partition, offset, BatchRecords)
}

// Fetch counts the records of one fetch.
func (c *Conn) Fetch(partition int, offset int64) (int, error) {
	reply, err := c.Call(http.MethodGet, FetchPath(partition, offset), nil)
	return CountRecords(reply), err
}

type fetcher struct {
	*Conn
	offset int64
}

// Reader needs no other request to tail.
func (b *Broker) Reader(bool) (Reader, error) {
	c, err := b.Dial()
	return &fetcher{Conn: c}, err
}

func (f *fetcher) Next(visit func([]byte)) (int, error) {
	records, err := f.Fetch(0, f.offset)
	if err != nil {
		return 0, err
	}
	f.offset += int64(records)
	visit(f.reply.Bytes())
	return records, nil
}

// Member is a connection that polls Topic for a group.
type Member struct {
	*Conn
	name string
	// The last reply, without its records.
	last struct {
		Ack        string `json:"ack"`
		Partitions []int  `json:"partitions"`
	}
}

// Member joins with its first poll.
func (b *Broker) Member(name string) (*Member, error) {
	c, err := b.Dial()
	return &Member{Conn: c, name: name}, err
}

// Partitions is how many the member owned at its last poll.
func (m *Member) Partitions() int { return len(m.last.Partitions) }

// Poll acknowledges the last reply, and counts the records of the next.
func (m *Member) Poll() (int, error) {
	request := fmt.Appendf(nil, `{"member":%q,"ack":%q,"limit":%d,"session_timeout":"10m"}`, m.name, m.last.Ack, BatchRecords)
	reply, err := m.Call(http.MethodPost, topicPath+"/groups/bench/poll", request)
	if err != nil {
		return 0, err
	}
	rest := bytes.LastIndex(reply, []byte(`"member":`))
	if rest < 0 {
		return 0, fmt.Errorf("a poll's reply names no member: %.200s", reply)
	}
	return CountRecords(reply[:rest]), json.Unmarshal(append([]byte{'{'}, reply[rest:]...), &m.last)
}
