package side

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

const ackTimeout = 2 * time.Minute

// publisher sends each stream's share of a request as one of JetStream's own
// batches, which has one acknowledgement. A message is the value alone.
type publisher struct {
	conn    *nats.Conn
	inbox   string
	replies *nats.Subscription
	streams []string
	fsync   bool

	shares  [][]Record
	batches int // sent so far
}

func (j *jetStream) Producer() (Producer, error) {
	api, err := j.connect()
	if err != nil {
		return nil, err
	}
	p := &publisher{conn: api.Conn(), inbox: nats.NewInbox(), streams: j.streams, fsync: j.fsync, shares: make([][]Record, len(j.streams))}
	if p.replies, err = p.conn.SubscribeSync(p.inbox + ".>"); err != nil {
		p.conn.Close()
		return nil, err
	}
	return p, nil
}

func (p *publisher) Send(records []Record) error {
	for _, r := range records {
		i := r.ID % len(p.shares)
		p.shares[i] = append(p.shares[i], r)
	}
	for i, share := range p.shares {
		if err := p.publish(p.streams[i], share); err != nil {
			return err
		}
		p.shares[i] = share[:0]
	}
	return p.awaitAcks(len(records))
}

func (p *publisher) publish(stream string, share []Record) error {
	p.batches++
	id := p.inbox[len(nats.InboxPrefix):] + strconv.Itoa(p.batches)
	switch {
	case len(share) == 1:
		return p.conn.PublishRequest(stream, p.inbox+"."+id, share[0].Value)
	case p.fsync:
		return p.publishAtomic(stream, id, share)
	default:
		return p.publishFast(stream, id, share)
	}
}

// publishAtomic sends the only kind of batch that shares one fsync.
func (p *publisher) publishAtomic(stream, id string, share []Record) error {
	message := &nats.Msg{Subject: stream, Header: nats.Header{"Nats-Batch-Id": {id}}}
	for i, r := range share {
		message.Data = r.Value
		message.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		if i == len(share)-1 {
			message.Reply = p.inbox + "." + id
			message.Header.Set("Nats-Batch-Commit", "1")
		}
		if err := p.conn.PublishMsg(message); err != nil {
			return err
		}
	}
	return nil
}

// publishFast sends a fast-ingest batch, whose reply subjects give each message's
// place: INBOX.ID.FLOW.fail.SEQUENCE.OPERATION.$FI.
func (p *publisher) publishFast(stream, id string, share []Record) error {
	const start, more, commit = ".0.$FI", ".1.$FI", ".2.$FI"
	prefix := fmt.Sprintf("%s.%s.%d.fail.", p.inbox, id, BatchRecords)
	for i, r := range share {
		operation := more
		switch i {
		case 0:
			operation = start
		case len(share) - 1:
			operation = commit
		}
		if err := p.conn.PublishRequest(stream, prefix+strconv.Itoa(i+1)+operation, r.Value); err != nil {
			return err
		}
	}
	return nil
}

func (p *publisher) awaitAcks(records int) error {
	for records > 0 {
		message, err := p.replies.NextMsg(ackTimeout)
		if err != nil {
			return err
		}
		var reply struct {
			Type  string          `json:"type"` // set on flow control, and on a batch's faults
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

func (p *publisher) Close() error {
	p.conn.Close()
	return nil
}
