package queues

import (
	"net/http"

	"github.com/millrace-mq/millrace/cluster"
	"github.com/millrace-mq/millrace/handlers/internal/endpoint"
	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// Ack finishes records.
//
// @ID				ackReceipts
// @Tags			queues
// @Summary		Say that records are done
// @Description	A repeated ack succeeds. So does a late one, unless the record has a key in an ordered queue and another worker holds it by now.
// @Param			topic	path	string	true	"Topic name"
// @Param			queue	path	string	true	"Queue name"
// @Param			outcome	body	openapi.Receipts	true	"The receipts"
// @Success		204		"Committed"
// @Router			/v1/topics/{topic}/queues/{queue}/ack [post]
func (a *API) Ack(w http.ResponseWriter, r *http.Request) error {
	var given openapi.Receipts
	return a.serveOutcome(w, r, &given, func() (cluster.QueueOutcome, error) {
		return cluster.QueueOutcome{Kind: "ack", Receipts: given.Receipts}, nil
	})
}

// Retry counts attempts as failed.
//
// @ID				retryReceipts
// @Tags			queues
// @Summary		Say that attempts failed
// @Description	Each record returns after the delay, or is dead if that was its last attempt. Once a lease has ended, this does nothing.
// @Param			topic	path	string	true	"Topic name"
// @Param			queue	path	string	true	"Queue name"
// @Param			outcome	body	openapi.RetryRequest	true	"The receipts"
// @Success		204		"Committed"
// @Router			/v1/topics/{topic}/queues/{queue}/retry [post]
func (a *API) Retry(w http.ResponseWriter, r *http.Request) error {
	var given openapi.RetryRequest
	return a.serveOutcome(w, r, &given, func() (o cluster.QueueOutcome, err error) {
		o = cluster.QueueOutcome{Kind: "retry", Receipts: given.Receipts, Error: given.Error}
		if given.Delay != "" {
			o.Delay, err = endpoint.OptionalDuration("delay", &given.Delay, 0, cluster.MaxRetryDelay)
		}
		return o, err
	})
}

// Release gives records back.
//
// @ID				releaseReceipts
// @Tags			queues
// @Summary		Give records back without using an attempt
// @Description	This is for a worker that is shutting down. Once a lease has ended, this does nothing.
// @Param			topic	path	string	true	"Topic name"
// @Param			queue	path	string	true	"Queue name"
// @Param			outcome	body	openapi.Receipts	true	"The receipts"
// @Success		204		"Committed"
// @Router			/v1/topics/{topic}/queues/{queue}/release [post]
func (a *API) Release(w http.ResponseWriter, r *http.Request) error {
	var given openapi.Receipts
	return a.serveOutcome(w, r, &given, func() (cluster.QueueOutcome, error) {
		return cluster.QueueOutcome{Kind: "release", Receipts: given.Receipts}, nil
	})
}

// Extend moves the end of leases.
//
// @ID				extendReceipts
// @Tags			queues
// @Summary		Ask for more time
// @Description	The receipts stay the same. Once a lease has ended, its receipt is stale.
// @Param			topic	path	string	true	"Topic name"
// @Param			queue	path	string	true	"Queue name"
// @Param			outcome	body	openapi.ExtendRequest	true	"The receipts"
// @Success		204		"Committed"
// @Router			/v1/topics/{topic}/queues/{queue}/extend [post]
func (a *API) Extend(w http.ResponseWriter, r *http.Request) error {
	var given openapi.ExtendRequest
	return a.serveOutcome(w, r, &given, func() (cluster.QueueOutcome, error) {
		lease, err := endpoint.DurationField("lease", given.Lease, cluster.MinLease, cluster.MaxLease)
		return cluster.QueueOutcome{Kind: "extend", Receipts: given.Receipts, Lease: lease}, err
	})
}

// Reject makes records dead.
//
// @ID				rejectReceipts
// @Tags			queues
// @Summary		Make records dead at once
// @Description	Once a lease has ended, this does nothing.
// @Param			topic	path	string	true	"Topic name"
// @Param			queue	path	string	true	"Queue name"
// @Param			outcome	body	openapi.RejectRequest	true	"The receipts"
// @Success		204		"Committed"
// @Router			/v1/topics/{topic}/queues/{queue}/reject [post]
func (a *API) Reject(w http.ResponseWriter, r *http.Request) error {
	var given openapi.RejectRequest
	return a.serveOutcome(w, r, &given, func() (cluster.QueueOutcome, error) {
		return cluster.QueueOutcome{Kind: "reject", Receipts: given.Receipts, Error: given.Error}, nil
	})
}

// serveOutcome reads the body into document, and commits the outcome that convert then makes of it.
func (a *API) serveOutcome(w http.ResponseWriter, r *http.Request, document any, convert func() (cluster.QueueOutcome, error)) error {
	t, err := a.readTopicAndLargeDocument(w, r, document)
	if err != nil {
		return err
	}
	outcome, err := convert()
	if err != nil {
		return err
	}
	stale, err := a.Broker.Queues().Report(r.Context(), t, queueName(r), outcome)
	if err == nil && len(stale) > 0 {
		return &staleReceiptError{stale: stale, error: apierr.New(apierr.StaleReceipt,
			"%d of %d receipts are stale: their leases have ended, the queue was reset, or they are not from this queue; the others took effect",
			len(stale), len(outcome.Receipts))}
	}
	return endpoint.NoContentOrError(w, err)
}

// readTopicAndLargeDocument is ReadTopicAndDocument for a body that may list many receipts or records.
func (a *API) readTopicAndLargeDocument(w http.ResponseWriter, r *http.Request, document any) (cluster.Topic, error) {
	t, err := a.TopicOf(r, endpoint.QueryOf(r))
	if err == nil {
		err = a.ReadDocumentUpTo(w, r, maxListBytes, document)
	}
	return t, err
}

// staleReceiptError is an error that lists the stale receipts.
type staleReceiptError struct {
	error
	stale []string
}

func (e *staleReceiptError) Unwrap() error { return e.error }

// AddDetails implements endpoint.DetailedError.
func (e *staleReceiptError) AddDetails(document *openapi.Error) { document.Stale = e.stale }
