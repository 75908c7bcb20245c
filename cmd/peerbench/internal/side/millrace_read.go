package side

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
)

// CountRecords counts the records of a reply by counting opening braces, of which the reply has
// one and each record has two. Searching for longer text would take as much CPU as the broker
// does.
func CountRecords(reply []byte) int { return bytes.Count(reply, []byte{'{'}) / 2 }

// FetchPath returns the URL path that fetches from a partition of Topic, and waits if there are
// no records.
func FetchPath(partition int, offset int64) string {
	return fmt.Sprintf("%s/partitions/%d/records?offset=%d&limit=%d&wait=60s", topicPath, partition, offset, BatchRecords)
}

// FetchAndCount makes one fetch request, and returns the number of records in its reply.
func (c *HTTPConn) FetchAndCount(partition int, offset int64) (int, error) {
	reply, err := c.Call(http.MethodGet, FetchPath(partition, offset), nil)
	return CountRecords(reply), err
}

type partitionFetcher struct {
	*HTTPConn
	offset int64
}

// Reader opens a connection that fetches from partition 0. It ignores its tail argument,
// because every fetch waits for records.
func (b *Broker) Reader(bool) (Reader, error) {
	c, err := b.Dial()
	return &partitionFetcher{HTTPConn: c}, err
}

func (f *partitionFetcher) Next(visit func([]byte)) (int, error) {
	records, err := f.FetchAndCount(0, f.offset)
	if err != nil {
		return 0, err
	}
	f.offset += int64(records)
	visit(f.reply.Bytes())
	return records, nil
}

// GroupMember is a connection that polls Topic for a group.
type GroupMember struct {
	*HTTPConn
	name string
	// last holds the most recent reply, without its records.
	last struct {
		Ack        string `json:"ack"`
		Partitions []int  `json:"partitions"`
	}
}

// DialGroupMember opens a connection for a group member, which joins the group with its first poll.
func (b *Broker) DialGroupMember(name string) (*GroupMember, error) {
	c, err := b.Dial()
	return &GroupMember{HTTPConn: c, name: name}, err
}

// PartitionCount returns how many partitions the member held at its last poll.
func (m *GroupMember) PartitionCount() int { return len(m.last.Partitions) }

// AckPollAndCount acknowledges the last reply, and counts the records of the next.
func (m *GroupMember) AckPollAndCount() (int, error) {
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
