package side

import (
	"fmt"
	"net/http"
	"net/url"
)

// PushAllowFlag is the broker's flag that lists the endpoints to which it may push.
const PushAllowFlag = "--push-allow"

// PushTarget says where a PushSystem posts its records.
type PushTarget struct {
	// Addr is the endpoint's host and port.
	Addr string
	// Concurrency is the number of requests at once.
	Concurrency int
}

func (t PushTarget) url() string { return "http://" + t.Addr + "/" }

// PushSystem is a System that posts each record to an endpoint. Records are produced only while
// it is not pushing.
type PushSystem interface {
	System
	// StartPush starts to post the records that have not been posted yet, and does not wait for them.
	StartPush() error
	// FinishPush waits until the system has read the reply to each of them, and ends the pushing.
	FinishPush() error
}

// enablePush pauses Queue, and makes it a push queue.
func (b *Broker) enablePush(t PushTarget) error {
	return b.AlterQueue(fmt.Sprintf(`{"paused":true,"push":{"url":%q,"concurrency":%d}}`, t.url(), t.Concurrency))
}

// StartPush resumes Queue.
func (b *Broker) StartPush() error { return b.AlterQueue(`{"paused":false}`) }

// FinishPush waits until every record of Queue is done, and pauses it.
func (b *Broker) FinishPush() error {
	err := b.PollUntilOK(func() error {
		status, err := b.AwaitQueueStatus()
		if err == nil && status.QueueCounts != (QueueCounts{Done: status.Done}) {
			return fmt.Errorf("the queue is %+v", status)
		}
		return err
	})
	if err != nil {
		return err
	}
	return b.AlterQueue(`{"paused":true}`)
}

func (f *floorServer) StartPush() (err error) {
	if f.pushCall, err = dialHTTP(f.addr); err != nil {
		return err
	}
	return f.pushCall.WriteRequest(http.MethodPost, fmt.Sprintf("/push?url=%s&concurrency=%d", url.QueryEscape(f.push.url()), f.push.Concurrency), nil)
}

func (f *floorServer) FinishPush() error {
	defer f.pushCall.Close() //nolint:errcheck // a failed close does not affect the reply
	_, err := f.pushCall.ReadReply()
	return err
}
