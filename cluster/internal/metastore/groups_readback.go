package metastore

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// soleWriterAfter is how many commits in a row must find no other writer before the next one reads only
// revisions. It keeps a group whose members use several brokers from paying for a second read.
const soleWriterAfter = 3

// commitSeries commits consecutive batches of one group, and reads the group back with each.
//
// A busy group's keys often change only through these commits. A commit then reads only the keys'
// revisions, which etcd 3.7 has in memory. If they show no other write, the group is the previous result with
// the commit's own values. Otherwise it is read in full.
type commitSeries struct {
	// group is the result of the previous commit, and keys has the revisions of its keys.
	group *meta.Group
	keys  []*mvccpb.KeyValue
	// undisturbed counts the latest commits that found no other write.
	undisturbed int
}

// commit is like GroupChange.Commit, for a change that StartBatched allows. The result may be from a later
// revision than the commit's.
func (s *commitSeries) commit(ctx context.Context, c *GroupChange) (*meta.Group, error) {
	read, keysOnly := c.client.readGroupOp(c.key), s.undisturbed >= soleWriterAfter
	if keysOnly {
		read = clientv3.OpGet(c.prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	}
	reply, err := c.client.Txn(ctx, c.compare, append(c.ops, read)...)
	if err != nil {
		*s = commitSeries{}
		return nil, err
	}
	keys, revision := reply.Responses[len(c.ops)].GetResponseRange().Kvs, reply.Header.Revision
	before := *s
	*s = commitSeries{}
	var after *meta.Group
	switch {
	case changedOnlyBy(c.ops, revision, before.keys, keys):
		after, err = c.appliedTo(before.group, revision)
		s.undisturbed = before.undisturbed + 1
	case keysOnly:
		return c.client.Group(ctx, c.key)
	default:
		after, err = c.client.decodeGroup(c.key, keys, revision)
	}
	if err == nil {
		s.group, s.keys = after, keys
	}
	return after, err
}

// changedOnlyBy reports whether two lists of a group's keys differ only in the puts of the transaction that
// has the revision.
func changedOnlyBy(puts []clientv3.Op, revision int64, before, after []*mvccpb.KeyValue) bool {
	written := 0
	return len(before) > 0 && slices.EqualFunc(before, after, func(b, a *mvccpb.KeyValue) bool {
		if a.ModRevision == revision {
			written++
		}
		return bytes.Equal(a.Key, b.Key) && (a.ModRevision == b.ModRevision || a.ModRevision == revision)
	}) && written == len(puts) && written > 0
}

// appliedTo returns a copy of g with the change's values, as written at the revision. The change must only
// put members' records and claims.
func (c *GroupChange) appliedTo(g *meta.Group, revision int64) (*meta.Group, error) {
	after := &meta.Group{Revision: revision, Start: g.Start, Live: g.Live, Members: maps.Clone(g.Members), Claims: maps.Clone(g.Claims)}
	for _, put := range c.ops {
		if err := after.Apply(string(put.KeyBytes()[len(c.prefix):]), &meta.EtcdValue{Value: put.ValueBytes(), ModRevision: revision}); err != nil {
			return nil, err
		}
	}
	return after, nil
}
