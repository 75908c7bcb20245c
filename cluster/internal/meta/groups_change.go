package meta

import (
	"bytes"
	"context"
	"slices"
	"strconv"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// FoundGroup writes a group's first record. It returns ErrConflict if the
// group exists, or if the topic's record no longer has topic.Revision.
func (c *Client) FoundGroup(ctx context.Context, topic Topic, name string, charter Charter) (*Group, error) {
	key := GroupKey{topic.ID, name}
	charterKey := c.keys.group(key) + groupCharter
	return c.changeGroup(ctx, key,
		when(Unchanged(c.keys.topic(topic.Name), topic.Revision), Unchanged(charterKey, 0)),
		[]clientv3.Op{Put(charterKey, charter), Put(c.keys.groupIndex(topic.ID)+name, struct{}{})})
}

// DeleteGroup removes all of a group's records, and reports whether it had any.
func (c *Client) DeleteGroup(ctx context.Context, key GroupKey) (existed bool, err error) {
	reply, err := c.Txn(ctx, nil,
		clientv3.OpDelete(c.keys.group(key), clientv3.WithPrefix()),
		clientv3.OpDelete(c.keys.groupIndex(key.TopicID)+key.Name))
	if err != nil {
		return false, err
	}
	return reply.Responses[0].GetResponseDeleteRange().Deleted > 0, nil
}

// GroupChange is one transaction on a group that exists. It compares the
// charter, which goes with the topic, so it leaves no record behind a deleted
// one. Each record that it writes must still have the Revision given in it.
// The caller keeps it within etcd's 128 comparisons and 128 operations.
type GroupChange struct {
	client  *Client
	key     GroupKey
	prefix  string
	compare []clientv3.Cmp
	ops     []clientv3.Op
}

// ChangeGroup begins a change that needs the charter to have the revision.
func (c *Client) ChangeGroup(key GroupKey, charterRevision int64) *GroupChange {
	change := &GroupChange{client: c, key: key, prefix: c.keys.group(key)}
	change.expect(groupCharter, charterRevision)
	return change
}

// Commit returns the group as the change leaves it, or ErrConflict.
func (c *GroupChange) Commit(ctx context.Context) (*Group, error) {
	return c.client.changeGroup(ctx, c.key, c.compare, c.ops)
}

// overlaps reports whether the two changes write a key in common.
func (c *GroupChange) overlaps(other *GroupChange) bool {
	return slices.ContainsFunc(c.ops, func(op clientv3.Op) bool {
		return slices.ContainsFunc(other.ops, func(o clientv3.Op) bool { return bytes.Equal(op.KeyBytes(), o.KeyBytes()) })
	})
}

// PutCharter replaces the charter.
func (c *GroupChange) PutCharter(charter Charter) {
	c.ops = append(c.ops, Put(c.prefix+groupCharter, charter))
}

// PutMember replaces a member's record.
func (c *GroupChange) PutMember(name string, m Member) { c.put(groupMembers+name, m.Revision, m) }

// ExpectMember needs a member's record to be unchanged.
func (c *GroupChange) ExpectMember(name string, m Member) { c.expect(groupMembers+name, m.Revision) }

// DeleteMember removes a member's record.
func (c *GroupChange) DeleteMember(name string, m Member) {
	c.ExpectMember(name, m)
	c.ops = append(c.ops, clientv3.OpDelete(c.prefix+groupMembers+name))
}

// PutPresence replaces a member's presence, which ends every AwaitRoster.
func (c *GroupChange) PutPresence(name string, p Presence) {
	c.put(groupLive+name, p.Revision, p, clientv3.WithLease(clientv3.LeaseID(p.Lease)))
}

// ExpectAbsent needs a member not to be live.
func (c *GroupChange) ExpectAbsent(name string) { c.expect(groupLive+name, 0) }

// PutClaim replaces a partition's claim.
func (c *GroupChange) PutClaim(partition int, claim Claim) {
	c.put(groupClaims+strconv.Itoa(partition), claim.Revision, claim)
}

func (c *GroupChange) put(key string, revision int64, record any, options ...clientv3.OpOption) {
	c.expect(key, revision)
	c.ops = append(c.ops, Put(c.prefix+key, record, options...))
}

func (c *GroupChange) expect(key string, revision int64) {
	c.compare = append(c.compare, Unchanged(c.prefix+key, revision))
}
