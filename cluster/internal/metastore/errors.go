package metastore

import (
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

const (
	spaceQuotaMessage = "etcd has reached its space quota and takes no writes; " +
		"an embedded etcd frees space by itself, and an external one must be compacted, defragmented and have its alarm cleared"
	permissionHint = "the role of --etcd-user or --etcd-cert must be allowed to read and write every key below --etcd-prefix"
)

// errEtcdUnavailable returns the MetadataUnavailable error for a failed call. Where etcd has
// refused the call, the error says what to change.
func errEtcdUnavailable(cause error) error {
	refusal := func(hint string) error {
		return apierr.New(apierr.MetadataUnavailable, "etcd refuses the call (%s); %s", rpctypes.ErrorDesc(cause), hint)
	}
	switch {
	case isAny(cause, rpctypes.ErrNoSpace):
		return apierr.New(apierr.MetadataUnavailable, spaceQuotaMessage)
	case isAny(cause, rpctypes.ErrAuthFailed, rpctypes.ErrUserEmpty):
		return refusal("check --etcd-user and --etcd-password")
	case isAny(cause, rpctypes.ErrPermissionDenied):
		return refusal(permissionHint)
	case isAny(cause, rpctypes.ErrTooManyOps):
		return refusal("etcd's --max-txn-ops must be at least its default of 128")
	case isAny(cause, rpctypes.ErrRequestTooLarge):
		return refusal("raise etcd's --max-request-bytes")
	}
	return apierr.New(apierr.MetadataUnavailable, "etcd is not answering: %v", cause)
}

// quotaRefusals counts the writes that etcd has refused at its space quota. A broker cannot measure
// an external etcd's file, so this is its only sign of that state.
type quotaRefusals struct {
	count atomic.Int64
	// logged is true from a refusal until the next write that succeeds.
	logged atomic.Bool
}

// QuotaRefusals returns how many of the client's writes etcd has refused at its space quota.
func (c *Client) QuotaRefusals() int64 { return c.etcd.quota.count.Load() }

// noteQuota counts a refusal at the space quota, and logs the first of a series.
func (c *connection) noteQuota(request any, err error) {
	switch {
	case isAny(err, rpctypes.ErrNoSpace):
		if c.quota.count.Add(1); !c.quota.logged.Swap(true) {
			c.logger.Error(spaceQuotaMessage)
		}
	case err == nil && c.quota.logged.Load() && !isRepeatable(request):
		c.quota.logged.Store(false)
	}
}
