// Package apierr lists the error codes that Millrace reports. It is the only place that
// defines each code's HTTP status and whether the code is retryable.
package apierr

import (
	"errors"
	"fmt"
	"net/http"
)

// Code names a kind of failure. Codes are part of the API and never change.
type Code string

// These are all the codes that an error reply can have.
const (
	InvalidRequest       Code = "invalid_request"
	InvalidFilter        Code = "invalid_filter"
	Unauthorized         Code = "unauthorized"
	Forbidden            Code = "forbidden"
	TopicNotFound        Code = "topic_not_found"
	PartitionNotFound    Code = "partition_not_found"
	RecordNotFound       Code = "record_not_found"
	KeyNotFound          Code = "key_not_found"
	GroupNotFound        Code = "group_not_found"
	QueueNotFound        Code = "queue_not_found"
	SourceNotFound       Code = "source_not_found"
	BrokerNotFound       Code = "broker_not_found"
	NotFound             Code = "not_found"
	MethodNotAllowed     Code = "method_not_allowed"
	TopicExists          Code = "topic_exists"
	QueueExists          Code = "queue_exists"
	TopicReplaced        Code = "topic_replaced"
	OffsetConflict       Code = "offset_conflict"
	StaleAck             Code = "stale_ack"
	StaleReceipt         Code = "stale_receipt"
	MemberExpired        Code = "member_expired"
	MemberReplaced       Code = "member_replaced"
	UpgradeNeeded        Code = "upgrade_needed"
	Conflict             Code = "conflict"
	PreconditionFailed   Code = "precondition_failed"
	RequestTooLarge      Code = "request_too_large"
	RecordTooLarge       Code = "record_too_large"
	UnsupportedMediaType Code = "unsupported_media_type"
	OffsetOutOfRange     Code = "offset_out_of_range"
	IdempotencyMismatch  Code = "idempotency_mismatch"
	RecordInvalid        Code = "record_invalid"
	NotEnoughBrokers     Code = "not_enough_brokers"
	Overloaded           Code = "overloaded"
	CorruptRecord        Code = "corrupt_record"
	Internal             Code = "internal"
	LeaderUnavailable    Code = "leader_unavailable"
	NotEnoughReplicas    Code = "not_enough_replicas"
	MetadataUnavailable  Code = "metadata_unavailable"
	StorageFull          Code = "storage_full"
	Timeout              Code = "timeout"
)

// Status returns the HTTP status of a reply with this code.
func (c Code) Status() int {
	switch c {
	case InvalidRequest, InvalidFilter:
		return http.StatusBadRequest
	case Unauthorized:
		return http.StatusUnauthorized
	case Forbidden:
		return http.StatusForbidden
	case TopicNotFound, PartitionNotFound, RecordNotFound, KeyNotFound, GroupNotFound, QueueNotFound, SourceNotFound, BrokerNotFound, NotFound:
		return http.StatusNotFound
	case MethodNotAllowed:
		return http.StatusMethodNotAllowed
	case TopicExists, QueueExists, TopicReplaced, OffsetConflict, StaleAck, StaleReceipt, MemberExpired, MemberReplaced, UpgradeNeeded, Conflict:
		return http.StatusConflict
	case PreconditionFailed:
		return http.StatusPreconditionFailed
	case RequestTooLarge, RecordTooLarge:
		return http.StatusRequestEntityTooLarge
	case UnsupportedMediaType:
		return http.StatusUnsupportedMediaType
	case OffsetOutOfRange:
		return http.StatusRequestedRangeNotSatisfiable
	case IdempotencyMismatch, RecordInvalid, NotEnoughBrokers:
		return http.StatusUnprocessableEntity
	case Overloaded:
		return http.StatusTooManyRequests
	case LeaderUnavailable, NotEnoughReplicas, MetadataUnavailable, StorageFull, Timeout:
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}

// Retryable reports whether the cause is temporary, so that the same call may succeed later.
func (c Code) Retryable() bool {
	status := c.Status()
	return status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable
}

// Error is an error with one of the codes in this package.
type Error struct {
	Code Code `json:"code"`
	// Message states the cause and, where possible, how to fix it.
	Message string `json:"message"`
	// Range holds the partition's valid offsets for OffsetOutOfRange, and the unreadable
	// offsets for CorruptRecord.
	Range *Range `json:"range,omitempty"`
}

// Range is the offsets from Start up to, but not including, End.
type Range struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// New returns an Error with a formatted message.
func New(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

// From returns the Error in err's chain. Any other error becomes Internal,
// and nil stays nil.
func From(err error) *Error {
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	return &Error{Code: Internal, Message: err.Error()}
}

// Is reports whether err carries the code.
func Is(err error, code Code) bool {
	return err != nil && From(err).Code == code
}
