package queues

import (
	"cmp"
	"math"
	"net/http"
	"strconv"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/handlers/internal/output"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/store"
)

const (
	defaultReplyBytes = 4 << 20
	// maxListBytes limits a body that lists receipts or records. It has room for 10,000 of them, indented.
	maxListBytes = 1 << 20
)

// Receive leases records to the caller.
//
// @ID				receive
// @Tags			queues
// @Summary		Lease records from a queue
// @Description	Each record is the caller's until its lease ends. Answer it with an ack, retry, release, extend or reject, or pass its receipt as ack to the next receive.
// @Param			topic			path		string					true	"Topic name"
// @Param			queue			path		string					true	"Queue name"
// @Param			Idempotency-Key	header		string					false	"Makes a repeat return the same leases while they last"
// @Param			receive			body		openapi.ReceiveRequest	false	"Every field is optional"
// @Success		200				{object}	openapi.ReceiveReply	"The leased records, which may be none"
// @Router			/v1/topics/{topic}/queues/{queue}/receive [post]
func (a *API) Receive(w http.ResponseWriter, r *http.Request) error {
	q := endpoint.QueryOf(r)
	key := endpoint.IdempotencyKey(r, q)
	t, err := a.TopicOf(r, q)
	if err != nil {
		return err
	}
	var given openapi.ReceiveRequest
	if err := a.ReadDocumentUpTo(w, r, maxListBytes, &given); err != nil {
		return err
	}
	request := cluster.ReceiveRequest{Ack: given.Ack, Limit: *cmp.Or(given.Limit, new(1)), EndWait: a.Stopping, IdempotencyKey: key}
	var bytesErr, waitErr, leaseErr error
	request.MaxBytes, bytesErr = endpoint.LimitField("max_bytes", given.MaxBytes, defaultReplyBytes, a.Limits.FetchBytes)
	request.Wait, waitErr = endpoint.DurationField("wait", given.Wait, 0, a.Limits.Wait)
	request.Lease, leaseErr = endpoint.DurationField("lease", given.Lease, cluster.MinLease, cluster.MaxLease)
	if err := cmp.Or(bytesErr, waitErr, leaseErr); err != nil {
		return err
	}
	out := a.newWithheldWriter(w, r, t)
	defer out.Free()
	return out.AbortIfStarted(a.Broker.Queues().Receive(r.Context(), t, queueName(r), request, func(received *cluster.Received) error {
		return writeReceived(out, received)
	}))
}

// newWithheldWriter returns a writer that sends nothing before the whole reply has its memory
// reserved.
func (a *API) newWithheldWriter(w http.ResponseWriter, r *http.Request, t cluster.Topic) *output.Writer {
	out := output.New(a.Env, w, r, t, output.JSON, false)
	out.Withheld = true
	return out
}

func writeReceived(out *output.Writer, received *cluster.Received) error {
	var expires []byte // the text of lastEnd, which most leases of a reply share
	var lastEnd int64
	out.MoreFields = func(dst []byte, index int) []byte {
		lease := &received.Leases[index]
		if lease.End != lastEnd {
			expires, lastEnd = appendNumber(expires[:0], `,"lease_expires":`, lease.End), lease.End
		}
		dst = received.AppendReceipt(append(dst, `,"receipt":"`...), index)
		return append(appendNumber(dst, `","attempt":`, int64(lease.Attempt)), expires...)
	}
	for i, lease := range received.Leases {
		if err := writeRecord(out, lease.ID, received.Records[i]); err != nil {
			return err
		}
	}
	return out.FinishDocument(openapi.ReceiveReply{Stale: received.Stale, Errors: endpoint.Map(received.Failures, output.PartitionError)})
}

func writeRecord(out *output.Writer, id cluster.RecordID, record *store.Record) error {
	record.Offset = id.Offset
	_, err := out.Put(id.Partition, record, math.MaxInt)
	return err
}

func appendNumber(dst []byte, prefix string, n int64) []byte {
	return strconv.AppendInt(append(dst, prefix...), n, 10)
}
