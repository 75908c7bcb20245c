package metastore

import (
	"bytes"
	"context"
	"slices"
	"strconv"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// maxTxnOps is etcd's default limit on the comparisons of a transaction, and on its operations.
const maxTxnOps = 128

// CreateGroup writes a group's first record. It returns ErrConflict if the
// group exists, or if the topic's record no longer has topic.Revision.
func (c *Client) CreateGroup(ctx context.Context, topic meta.Topic, name string, start meta.GroupStart) (*meta.Group, error) {
	key := meta.GroupKey{TopicID: topic.ID, Name: name}
	startKey := c.keys.group(key) + meta.GroupStartKey
	return c.commitAndReadGroup(ctx, key,
		conditions(Unchanged(c.keys.topic(topic.Name), topic.Revision), Unchanged(startKey, 0)),
		[]clientv3.Op{Put(startKey, start), Put(c.keys.groupIndex(topic.ID)+name, struct{}{})})
}

// DeleteGroup removes all of a group's records, and reports whether it had any.
func (c *Client) DeleteGroup(ctx context.Context, key meta.GroupKey) (existed bool, err error) {
	reply, err := c.Txn(ctx, nil,
		clientv3.OpDelete(c.keys.group(key), clientv3.WithPrefix()),
		clientv3.OpDelete(c.keys.groupIndex(key.TopicID)+key.Name))
	if err != nil {
		return false, err
	}
	return reply.Responses[0].GetResponseDeleteRange().Deleted > 0, nil
}

// GroupChange is one transaction on an existing group. It compares the group's start record, which
// is deleted with the topic, so it never writes records for a deleted topic. Each record that it
// writes must still have the Revision that the caller gives in it. The caller must stay within
// etcd's limits of 128 comparisons and 128 operations.
type GroupChange struct {
	client *Client
	key    meta.GroupKey
	prefix string
	// compare begins with the comparison of the start record with startRevision.
	startRevision int64
	compare       []clientv3.Cmp
	ops           []clientv3.Op
}

// NewGroupChange begins a change that commits only if the group's start record still has
// startRevision.
func (c *Client) NewGroupChange(key meta.GroupKey, startRevision int64) *GroupChange {
	change := &GroupChange{client: c, key: key, prefix: c.keys.group(key), startRevision: startRevision}
	change.expectRevision(meta.GroupStartKey, startRevision)
	return change
}

// Commit applies the change and returns the group as it is afterwards, or returns ErrConflict.
func (c *GroupChange) Commit(ctx context.Context) (*meta.Group, error) {
	return c.client.commitAndReadGroup(ctx, c.key, c.compare, c.ops)
}

// mergeChanges returns one change that has the comparisons and operations of all the given ones, and
// reports whether it fits in a transaction. They must be of one group, and must write different keys.
func mergeChanges(changes []*GroupChange) (all GroupChange, fits bool) {
	all = *changes[0]
	all.compare, all.ops = slices.Clip(all.compare), slices.Clip(all.ops)
	for _, c := range changes[1:] {
		compare := c.compare
		if c.startRevision == all.startRevision {
			compare = compare[1:]
		}
		all.compare, all.ops = append(all.compare, compare...), append(all.ops, c.ops...)
	}
	return all, max(len(all.compare), len(all.ops)) < maxTxnOps
}

// writesSameKeyAs reports whether the two changes write a key in common.
func (c *GroupChange) writesSameKeyAs(other *GroupChange) bool {
	return slices.ContainsFunc(c.ops, func(op clientv3.Op) bool {
		return slices.ContainsFunc(other.ops, func(o clientv3.Op) bool { return bytes.Equal(op.KeyBytes(), o.KeyBytes()) })
	})
}

// PutStart replaces the group's start record.
func (c *GroupChange) PutStart(start meta.GroupStart) {
	c.ops = append(c.ops, Put(c.prefix+meta.GroupStartKey, start))
}

// PutMember replaces a member's record.
func (c *GroupChange) PutMember(name string, m meta.Member) {
	c.putIfUnchanged(meta.GroupMembers+name, m.Revision, m)
}

// ExpectMemberUnchanged makes the change conflict if a member's record has changed.
func (c *GroupChange) ExpectMemberUnchanged(name string, m meta.Member) {
	c.expectRevision(meta.GroupMembers+name, m.Revision)
}

// DeleteMember removes a member's record.
func (c *GroupChange) DeleteMember(name string, m meta.Member) {
	c.ExpectMemberUnchanged(name, m)
	c.ops = append(c.ops, clientv3.OpDelete(c.prefix+meta.GroupMembers+name))
}

// PutLiveMember replaces a member's live record, which makes every AwaitMembershipChange for the
// group return.
func (c *GroupChange) PutLiveMember(name string, p meta.LiveMember) {
	c.putIfUnchanged(meta.GroupLive+name, p.Revision, p, clientv3.WithLease(clientv3.LeaseID(p.Lease)))
}

// DeleteLiveMember removes a member's live record.
func (c *GroupChange) DeleteLiveMember(name string, p meta.LiveMember) {
	c.expectRevision(meta.GroupLive+name, p.Revision)
	c.ops = append(c.ops, clientv3.OpDelete(c.prefix+meta.GroupLive+name))
}

// ExpectMemberNotLive makes the change conflict if the member is live.
func (c *GroupChange) ExpectMemberNotLive(name string) { c.expectRevision(meta.GroupLive+name, 0) }

// PutClaim replaces a partition's claim.
func (c *GroupChange) PutClaim(partition int, claim meta.Claim) {
	c.putIfUnchanged(meta.GroupClaims+strconv.Itoa(partition), claim.Revision, claim)
}

func (c *GroupChange) putIfUnchanged(key string, revision int64, record any, options ...clientv3.OpOption) {
	c.expectRevision(key, revision)
	c.ops = append(c.ops, Put(c.prefix+key, record, options...))
}

func (c *GroupChange) expectRevision(key string, revision int64) {
	c.compare = append(c.compare, Unchanged(c.prefix+key, revision))
}
