package side

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// Queue is the name of the work queue that the benchmark creates if Setup.Queue is set.
const Queue = "bench"

const (
	queuesPath   = topicPath + "/queues/"
	receiptField = `,"receipt":"`
	receiptBytes = 36
)

// CreateQueue makes a queue of Topic, with settings given as a JSON object.
func (b *Broker) CreateQueue(name, settingsJSON string) error {
	return callOnNewConnection(b.addr, http.MethodPut, queuesPath+name, settingsJSON, io.Discard)
}

// QueueStatus holds the fields of a queue's description that the benchmark uses.
type QueueStatus struct {
	QueueCounts
	Owner int    `json:"owner"`
	ISR   []int  `json:"isr"`
	State string `json:"state"`
}

// QueueCounts says how many of a queue's records are in each state.
type QueueCounts struct {
	Backlog int64 `json:"backlog"`
	Leased  int64 `json:"leased"`
	Waiting int64 `json:"waiting"`
	Dead    int64 `json:"dead"`
	Done    int64 `json:"done"`
}

// AwaitQueueStatus waits until Queue has an owner that answers, and describes it.
func (b *Broker) AwaitQueueStatus() (status QueueStatus, err error) {
	err = b.PollUntilOK(func() error {
		var reply bytes.Buffer
		if err := callOnNewConnection(b.addr, http.MethodGet, queuesPath+Queue, "", &reply); err != nil {
			return err
		}
		if err := json.Unmarshal(reply.Bytes(), &status); err != nil || status.State != "offline" {
			return err
		}
		return fmt.Errorf("the queue is offline: %s", &reply)
	})
	return status, err
}

// CountAcked returns the number of records that the benchmark's queue counts as acknowledged.
func (b *Broker) CountAcked() (int64, error) {
	status, err := b.AwaitQueueStatus()
	return status.Done, err
}

// createQueueAndTargetOwner creates Queue, waits until all of its replicas are in sync, and directs
// the cluster's calls to its owner.
func (c *Cluster) createQueueAndTargetOwner(ordering Ordering) error {
	if err := c.CreateQueue(Queue, fmt.Sprintf(`{"ordering":%q}`, ordering)); err != nil {
		return err
	}
	return c.PollUntilOK(func() error {
		status, err := c.AwaitQueueStatus()
		if err != nil {
			return err
		}
		if status.Owner == 0 || len(status.ISR) < len(c.brokers) {
			return fmt.Errorf("the queue is %+v", status)
		}
		c.Broker = c.brokers[status.Owner-1]
		return nil
	})
}

// AlterQueue changes those settings of Queue that the JSON object gives.
func (b *Broker) AlterQueue(settingsJSON string) error {
	return callOnNewConnection(b.addr, http.MethodPatch, queuesPath+Queue, settingsJSON, io.Discard)
}

// NextBroker returns the broker that follows the one with the given id, and its own id.
func (c *Cluster) NextBroker(id int) (next *Broker, nextID int) {
	i := id % len(c.brokers)
	return c.brokers[i], i + 1
}

// ElectQueueOwner makes the broker with the given id the owner of Queue.
func (b *Broker) ElectQueueOwner(brokerID int) error {
	return callOnNewConnection(b.addr, http.MethodPost, queuesPath+Queue+"/elect", fmt.Sprintf(`{"broker":%d}`, brokerID), io.Discard)
}

// Receiver is a connection that receives and acknowledges the records of a Millrace queue.
// It implements Worker.
type Receiver struct {
	*HTTPConn
	receivePath, ackPath, fields string
	// Receipts lists the receipts that the next call acknowledges, as JSON strings that each
	// have a comma after them.
	Receipts []byte
}

// DialReceiver opens a connection to a queue. Every receive's body begins with the given fields,
// such as `"limit":1,"wait":"1s"`.
func (b *Broker) DialReceiver(queue, bodyFieldsJSON string) (*Receiver, error) {
	c, err := b.Dial()
	return &Receiver{HTTPConn: c, receivePath: queuesPath + queue + "/receive", ackPath: queuesPath + queue + "/ack", fields: bodyFieldsJSON}, err
}

// Worker opens a connection that receives up to limit records at a time from the benchmark's
// queue.
func (b *Broker) Worker(limit int) (Worker, error) {
	return b.DialReceiver(Queue, fmt.Sprintf(`"limit":%d`, limit))
}

// Next makes one receive, which acknowledges the records of the one before.
func (r *Receiver) Next(visit func([]byte)) (int, error) {
	if err := r.SendReceive(); err != nil {
		return 0, err
	}
	records, err := r.ReadReceiveReply()
	if err == nil {
		visit(r.reply.Bytes())
	}
	return records, err
}

// SendReceive sends a receive, and does not wait for its reply.
func (r *Receiver) SendReceive() error {
	r.body = append(append(append(r.body[:0], '{'), r.fields...), `,"ack":[`...)
	return r.WriteRequest(http.MethodPost, r.receivePath, r.moveReceiptsIntoBody())
}

// moveReceiptsIntoBody moves the receipts to the end of the request's body, and returns that body.
func (r *Receiver) moveReceiptsIntoBody() []byte {
	r.body = append(append(r.body, bytes.TrimSuffix(r.Receipts, []byte{','})...), "]}"...)
	r.Receipts = r.Receipts[:0]
	return r.body
}

// ReadReceiveReply reads the reply to a receive, keeps its receipts and returns their number. It looks for
// a receipt only after each closing brace, because every value ends with one.
func (r *Receiver) ReadReceiveReply() (records int, err error) {
	rest, err := r.ReadReply()
	if err != nil {
		return 0, err
	}
	for unsearched := rest; ; {
		brace := bytes.IndexByte(unsearched, '}')
		if brace < 0 {
			break
		}
		unsearched = unsearched[brace+1:]
		if end := len(receiptField) + receiptBytes + 1; len(unsearched) > end && bytes.HasPrefix(unsearched, []byte(receiptField)) {
			r.Receipts = append(append(r.Receipts, unsearched[len(receiptField)-1:end]...), ',')
			rest, records = unsearched[end:], records+1
		}
	}
	for _, unexpected := range []string{`"stale"`, `"errors"`, `"receipt"`} {
		if bytes.Contains(rest, []byte(unexpected)) {
			return 0, fmt.Errorf("a receive's reply has an unexpected %s: %.300s", unexpected, rest)
		}
	}
	return records, nil
}

// Ack acknowledges the records of the last receive.
func (r *Receiver) Ack() error {
	if len(r.Receipts) == 0 {
		return nil
	}
	r.body = append(r.body[:0], `{"receipts":[`...)
	_, err := r.Call(http.MethodPost, r.ackPath, r.moveReceiptsIntoBody())
	return err
}
