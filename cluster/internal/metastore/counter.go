package metastore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/openapi/apierr"
)

// counterKey is the key of a data folder's counter. It is outside state/, so that advancing the
// counter does not produce a new view.
func (k etcdKeys) counterKey(folderID string) string { return string(k) + "/counters/" + folderID }

// lostWriteCounter is a number in etcd that only its broker writes and that only rises. If etcd
// returns a lower number than it once committed, it has lost writes, and its metadata is outdated.
// Package restorecheck decides when to advance the counter.
type lostWriteCounter struct {
	// key is the counter's etcd key. It is "" until UseCounter is called.
	key string
	// committed is the highest value that etcd is known to have committed.
	committed atomic.Int64
	// outdated holds the error once etcd is found to have lost writes, and detected is closed at
	// that moment.
	outdated atomic.Pointer[apierr.Error]
	detected chan struct{}
}

// UseCounter makes the client compare a data folder's counter with etcd's copy whenever it
// lists the metadata or reads a single key. committed is the value that the folder has stored.
// Call it before the client is shared between goroutines.
func (c *Client) UseCounter(folderID string, committed int64) {
	c.counter.key = c.keys.counterKey(folderID)
	c.counter.committed.Store(committed)
}

// Counter returns the highest value of the counter that etcd is known to have committed.
func (c *Client) Counter() int64 { return c.counter.committed.Load() }

// CheckCounter reads the counter from etcd. It returns the error of Outdated if the counter has
// gone back.
func (c *Client) CheckCounter(ctx context.Context) error {
	_, err := c.readWithCounterCheck(ctx)
	return err
}

// AdvanceCounter checks the counter as CheckCounter does, and then raises it by one, or to atLeast if
// that is more. It must not be called concurrently with itself.
func (c *Client) AdvanceCounter(ctx context.Context, atLeast int64) error {
	for {
		if err := c.CheckCounter(ctx); err != nil {
			return err
		}
		// The transaction compares the counter's value and not its revision, because an etcd that
		// was restored from a snapshot gives out the same revisions again.
		key, value := c.counter.key, c.Counter()
		same := clientv3.Compare(clientv3.Value(key), "=", strconv.FormatInt(value, 10))
		if value == 0 {
			same = Unchanged(key, 0)
		}
		next := max(value+1, atLeast)
		_, err := c.write(ctx, conditions(same), Put(key, next))
		if err == nil {
			c.counter.raise(next)
		}
		// A conflict is usually an earlier attempt that timed out and has now committed.
		if !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

// Outdated returns nil until the client finds that etcd has lost writes. From then on it returns
// a MetadataUnavailable error that says what to do, and every transaction fails with that error.
func (c *Client) Outdated() error {
	if err := c.counter.outdated.Load(); err != nil {
		return err
	}
	return nil
}

// OutdatedDetected returns a channel that is closed when Outdated begins to return an error.
func (c *Client) OutdatedDetected() <-chan struct{} { return c.counter.detected }

// markOutdated sets the error of Outdated, unless it is set already, and returns it.
func (c *Client) markOutdated(what string, found, seen int64) error {
	return c.setOutdated(apierr.New(apierr.MetadataUnavailable,
		"etcd holds older metadata than this broker has used, as it does after a restore from a snapshot (%s is %d, and was %d); "+
			"the broker serves nothing and deletes nothing; stop every broker and run millrace cluster recover, which rebuilds "+
			"the metadata from the brokers' data folders, unless you can put etcd's newer data back; see docs/guides/recovery.md",
		what, found, seen))
}

// MarkReplaced sets the error of Outdated, because the cluster has moved on to another etcd.
func (c *Client) MarkReplaced() {
	_ = c.setOutdated(apierr.New(apierr.MetadataUnavailable,
		"the cluster's metadata was recovered or imported on another broker, so this broker's is outdated; restart it to rejoin"))
}

func (c *Client) setOutdated(err *apierr.Error) error {
	if c.counter.outdated.CompareAndSwap(nil, err) {
		close(c.counter.detected)
	}
	return c.Outdated()
}

// readWithCounterCheck runs read operations and checks the counter in the same transaction, so it
// never returns data from an etcd whose counter has gone back. The transaction is linearizable, so
// even a member that lags behind answers with every write that was committed before the call.
func (c *Client) readWithCounterCheck(ctx context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	if c.counter.key == "" {
		return c.Txn(ctx, nil, ops...)
	}
	// The committed value is loaded before the read. If it were loaded afterwards, it could include
	// a write that the read did not see, and that would look like a lost write.
	committed := c.Counter()
	reply, err := c.Txn(ctx, nil, append(ops, clientv3.OpGet(c.counter.key))...)
	if err != nil {
		return nil, err
	}
	found, err := decodeCounter(reply.Responses[len(ops)].GetResponseRange().Kvs)
	if err != nil {
		return nil, err
	}
	if found < committed {
		return nil, c.markOutdated("the broker's counter in etcd", found, committed)
	}
	c.counter.raise(found)
	return reply, nil
}

// decodeCounter returns the value of the one key in kvs, or 0 if there is none.
func decodeCounter(kvs []*mvccpb.KeyValue) (int64, error) {
	if len(kvs) == 0 {
		return 0, nil
	}
	text := string(kvs[0].Value)
	value, err := strconv.ParseInt(text, 10, 64)
	// AdvanceCounter compares the text, so only the form that it writes is accepted.
	if err != nil || value <= 0 || strconv.FormatInt(value, 10) != text {
		return 0, fmt.Errorf("etcd key %q holds %.40q instead of a positive number", kvs[0].Key, text)
	}
	return value, nil
}

func (c *lostWriteCounter) raise(value int64) {
	for {
		old := c.committed.Load()
		if value <= old || c.committed.CompareAndSwap(old, value) {
			return
		}
	}
}
