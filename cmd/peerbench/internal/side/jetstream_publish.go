package side

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

const ackTimeout = 2 * time.Minute

// jetStreamProducer sends each stream's part of a request as one JetStream batch, which gets a single
// acknowledgement. Each message holds only a record's value.
type jetStreamProducer struct {
	conn    *nats.Conn
	inbox   string
	replies *nats.Subscription
	streams []string
	fsync   bool

	byStream [][]Record
	batches  int // the number of batches sent so far
}

func (j *jetStream) Producer() (Producer, error) {
	api, err := j.connect()
	if err != nil {
		return nil, err
	}
	p := &jetStreamProducer{conn: api.Conn(), inbox: nats.NewInbox(), streams: j.streams, fsync: j.fsync, byStream: make([][]Record, len(j.streams))}
	if p.replies, err = p.conn.SubscribeSync(p.inbox + ".>"); err != nil {
		p.conn.Close()
		return nil, err
	}
	return p, nil
}

func (p *jetStreamProducer) Send(records []Record) error {
	for _, r := range records {
		i := r.keyHash % len(p.byStream)
		p.byStream[i] = append(p.byStream[i], r)
	}
	for i, records := range p.byStream {
		if err := p.publish(p.streams[i], records); err != nil {
			return err
		}
		p.byStream[i] = records[:0]
	}
	return p.awaitAcks(len(records))
}

func (p *jetStreamProducer) publish(stream string, records []Record) error {
	p.batches++
	id := p.inbox[len(nats.InboxPrefix):] + strconv.Itoa(p.batches)
	switch {
	case len(records) == 1:
		return p.conn.PublishRequest(stream, p.inbox+"."+id, records[0].Value)
	case p.fsync:
		return p.publishAtomic(stream, id, records)
	default:
		return p.publishFast(stream, id, records)
	}
}

// publishAtomic sends an atomic batch, which is the only kind whose messages share one fsync.
func (p *jetStreamProducer) publishAtomic(stream, id string, records []Record) error {
	message := &nats.Msg{Subject: stream, Header: nats.Header{"Nats-Batch-Id": {id}}}
	for i, r := range records {
		message.Data = r.Value
		message.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		if i == len(records)-1 {
			message.Reply = p.inbox + "." + id
			message.Header.Set("Nats-Batch-Commit", "1")
		}
		if err := p.conn.PublishMsg(message); err != nil {
			return err
		}
	}
	return nil
}

// publishFast sends a fast-ingest batch. Each message's reply subject gives its position in the
// batch, in the form INBOX.ID.FLOW.fail.SEQUENCE.OPERATION.$FI.
func (p *jetStreamProducer) publishFast(stream, id string, records []Record) error {
	const start, more, commit = ".0.$FI", ".1.$FI", ".2.$FI"
	prefix := fmt.Sprintf("%s.%s.%d.fail.", p.inbox, id, BatchRecords)
	for i, r := range records {
		operation := more
		switch i {
		case 0:
			operation = start
		case len(records) - 1:
			operation = commit
		}
		if err := p.conn.PublishRequest(stream, prefix+strconv.Itoa(i+1)+operation, r.Value); err != nil {
			return err
		}
	}
	return nil
}

func (p *jetStreamProducer) awaitAcks(records int) error {
	for records > 0 {
		message, err := p.replies.NextMsg(ackTimeout)
		if err != nil {
			return err
		}
		var reply struct {
			Type  string          `json:"type"` // set only in flow control messages and batch errors
			Count int             `json:"count"`
			Error json.RawMessage `json:"error"`
		}
		switch err := json.Unmarshal(message.Data, &reply); {
		case err != nil || reply.Error != nil || (reply.Type != "" && reply.Type != "ack"):
			return fmt.Errorf("JetStream answered %q", message.Data)
		case reply.Type == "":
			records -= max(1, reply.Count)
		}
	}
	return nil
}

func (p *jetStreamProducer) Close() error {
	p.conn.Close()
	return nil
}
