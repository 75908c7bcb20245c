package client

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/millrace-mq/millrace/openapi"
	"github.com/millrace-mq/millrace/openapi/apierr"
)

// ErrUncertain matches the error of a produce, a PutKey or a DeleteKey that may have stored some
// or all of its records. After any other error, none were stored.
var ErrUncertain = errors.New("records may have been stored")

// Error is an error reply from a broker.
type Error openapi.Error

func (e *Error) Error() string { return e.Message }

// Unwrap returns an *apierr.Error, so that apierr.Is and apierr.From can read the code.
func (e *Error) Unwrap() error { return &apierr.Error{Code: e.Code, Message: e.Message} }

// uncertainError wraps an error so that it also matches ErrUncertain.
type uncertainError struct{ error }

func (e uncertainError) Unwrap() []error { return []error{e.error, ErrUncertain} }

// nonBrokerError is an error status from a server that is not a broker, such as a proxy.
type nonBrokerError struct {
	url    string
	status int
}

func (e *nonBrokerError) Error() string {
	text := fmt.Sprintf("%s answered %d %s, which is no broker's reply", e.url, e.status, http.StatusText(e.status))
	if e.status == http.StatusBadRequest && strings.HasPrefix(e.url, "http:") {
		text += "; a broker with TLS needs an https URL"
	}
	return text
}

// errorFromResponse turns a reply with an error status into an error.
func errorFromResponse(resp *http.Response) error {
	if resp.StatusCode == http.StatusNotModified {
		return ErrNotModified
	}
	const maxErrorBytes = 1 << 20
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
	if err != nil {
		return fmt.Errorf("%w: %w", errTruncatedReply, err)
	}
	// Some gateways also send an error with a code, but only a broker says whether it is retryable.
	var reply struct {
		Error struct {
			openapi.Error
			Retryable *bool `json:"retryable"`
		} `json:"error"`
	}
	if json.Unmarshal(body, &reply, decodeOptions) != nil || reply.Error.Code == "" || reply.Error.Retryable == nil {
		return &nonBrokerError{url: resp.Request.URL.Redacted(), status: resp.StatusCode}
	}
	brokerErr := Error(reply.Error.Error)
	brokerErr.Retryable = *reply.Error.Retryable
	return &brokerErr
}

// reportNewlyUnreadable calls onError for each partition in now that is not in before.
func reportNewlyUnreadable(before, now []openapi.PartitionError, onError func(error)) {
	for _, e := range now {
		if !slices.ContainsFunc(before, func(known openapi.PartitionError) bool { return known.Partition == e.Partition }) {
			onError(fmt.Errorf("partition %d cannot be read for now: %s", e.Partition, e.Message))
		}
	}
}

// wasNotSent reports whether the request failed before any of it was sent.
func wasNotSent(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return ok && op.Op == "dial" || untrusted || errors.Is(err, http.ErrSchemeMismatch)
}

// isTemporary reports whether the same request may succeed if it is retried.
func isTemporary(err error) bool {
	if brokerErr, ok := errors.AsType[*Error](err); ok {
		return brokerErr.Retryable
	}
	if nonBroker, ok := errors.AsType[*nonBrokerError](err); ok {
		return nonBroker.status >= http.StatusInternalServerError || nonBroker.status == http.StatusTooManyRequests ||
			nonBroker.status == http.StatusRequestTimeout
	}
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, errTruncatedReply)
}

// mayHaveWritten reports whether a failed produce request may have stored records. For another
// request, it reports whether a broker may have carried it out without its reply arriving.
func mayHaveWritten(err error) bool {
	if brokerErr, ok := errors.AsType[*Error](err); ok {
		return slices.ContainsFunc(brokerErr.Partitions, func(p openapi.PartitionOutcome) bool {
			return p.Outcome != openapi.OutcomeRejected
		})
	}
	if nonBroker, ok := errors.AsType[*nonBrokerError](err); ok {
		return nonBroker.status >= http.StatusInternalServerError
	}
	return !wasNotSent(err)
}
