package side

import (
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// createConsumer creates the durable pull consumer that serves as the queue. The default limit
// of 1,000 unacknowledged messages is lifted, because it would keep workers waiting.
func (j *jetStream) createConsumer() error {
	api, err := j.connect()
	if err != nil {
		return err
	}
	defer api.Conn().Close()
	_, err = api.CreateConsumer(j.ctx, j.streams[0], jetstream.ConsumerConfig{
		Durable: Queue, AckPolicy: jetstream.AckExplicitPolicy, AckWait: 30 * time.Second, MaxAckPending: -1,
	})
	return err
}

// CountAcked returns the consumer's ack floor, up to which every message is acknowledged.
func (j *jetStream) CountAcked() (int64, error) {
	api, err := j.connect()
	if err != nil {
		return 0, err
	}
	defer api.Conn().Close()
	pull, err := api.Consumer(j.ctx, j.streams[0], Queue)
	if err != nil {
		return 0, err
	}
	return int64(pull.CachedInfo().AckFloor.Stream), nil
}

// jetStreamWorker pulls from the consumer over one subscription. It does not use the Fetch of nats.go,
// which starts a subscription and a goroutine for each pull.
type jetStreamWorker struct {
	conn     *nats.Conn
	messages *nats.Subscription
	subject  string // the subject that takes pull requests
	limit    int
	request  []byte
	// pending holds the subjects that acknowledge the messages of the last pull.
	pending []string
}

func (j *jetStream) Worker(limit int) (Worker, error) {
	api, err := j.connect()
	if err != nil {
		return nil, err
	}
	p := &jetStreamWorker{conn: api.Conn(), subject: "$JS.API.CONSUMER.MSG.NEXT." + j.streams[0] + "." + Queue, limit: limit, request: []byte(strconv.Itoa(limit))}
	if p.messages, err = p.conn.SubscribeSync(nats.NewInbox()); err != nil {
		p.conn.Close()
		return nil, err
	}
	return p, nil
}

// ackAndNext is the body of a JetStream acknowledgement that also pulls one message.
var ackAndNext = []byte("+NXT")

// Next sends the acknowledgements and the pull together, and does not ask the server to confirm
// the acknowledgements.
func (p *jetStreamWorker) Next(visit func([]byte)) (int, error) {
	subject, request, acks := p.subject, p.request, p.pending
	if p.limit == 1 && len(acks) == 1 {
		subject, request, acks = acks[0], ackAndNext, nil
	}
	if err := p.publishAcks(acks); err != nil {
		return 0, err
	}
	if err := p.conn.PublishRequest(subject, p.messages.Subject, request); err != nil {
		return 0, err
	}
	for p.pending = p.pending[:0]; len(p.pending) < p.limit; {
		message, err := p.messages.NextMsg(ackTimeout)
		if err != nil {
			return 0, err
		}
		if message.Reply == "" {
			return 0, fmt.Errorf("JetStream answered a pull with %v", message.Header)
		}
		p.pending = append(p.pending, message.Reply)
		visit(message.Data)
	}
	return p.limit, nil
}

func (p *jetStreamWorker) publishAcks(subjects []string) error {
	for _, subject := range subjects {
		if err := p.conn.Publish(subject, nil); err != nil {
			return err
		}
	}
	return nil
}

// Ack acknowledges the pending messages. It asks the server to confirm only the last
// acknowledgement, because the server handles them in order.
func (p *jetStreamWorker) Ack() error {
	pending, last := p.pending, len(p.pending)-1
	if p.pending = nil; last < 0 {
		return nil
	}
	if err := p.publishAcks(pending[:last]); err != nil {
		return err
	}
	_, err := p.conn.Request(pending[last], nil, ackTimeout)
	return err
}

func (p *jetStreamWorker) Close() error {
	p.conn.Close()
	return nil
}
