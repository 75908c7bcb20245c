package metastore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/millrace-mq/millrace/cluster/internal/meta"
)

// Snapshot reads the metadata as it stands at one revision.
func (c *Client) Snapshot(ctx context.Context) (meta.Snapshot, error) {
	cluster, err := c.Cluster(ctx, false)
	if err != nil {
		return meta.Snapshot{}, err
	} else if cluster.ID == "" {
		return meta.Snapshot{}, fmt.Errorf("etcd holds no cluster under %q; check --etcd-prefix", c.keys)
	}
	s, _, err := c.readSnapshot(ctx, cluster.ID, conditions(Unchanged(c.keys.importedFile(), 0)))
	if errors.Is(err, ErrConflict) {
		err = fmt.Errorf("etcd holds an import that the brokers have not taken up yet, under %q", c.keys)
	}
	return s, err
}

// readSnapshot returns ErrConflict unless guard holds.
func (c *Client) readSnapshot(ctx context.Context, clusterID string, guard []clientv3.Cmp) (_ meta.Snapshot, revision int64, _ error) {
	reply, err := c.Txn(ctx, guard, clientv3.OpGet(c.keys.statePrefix(), clientv3.WithPrefix()), clientv3.OpGet(c.keys.groupsPrefix(), clientv3.WithPrefix()))
	if err != nil {
		return meta.Snapshot{}, 0, err
	}
	state := meta.Edit(&meta.View{})
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		if err := state.Apply(string(kv.Key[len(c.keys.statePrefix()):]), toEtcdValue(kv)); err != nil {
			return meta.Snapshot{}, 0, err
		}
	}
	groups, err := c.decodeGroups(reply.Responses[1].GetResponseRange().Kvs)
	if err != nil {
		return meta.Snapshot{}, 0, err
	}
	return state.Finish(reply.Header.Revision).Export(clusterID, groups), reply.Header.Revision, nil
}

// decodeGroups returns groups by topic id, then name.
func (c *Client) decodeGroups(kvs []*mvccpb.KeyValue) (map[string]map[string]*meta.Group, error) {
	groups := map[string]map[string]*meta.Group{}
	for _, kv := range kvs {
		topicID, rest, _ := strings.Cut(string(kv.Key[len(c.keys.groupsPrefix()):]), "/")
		name, key, _ := strings.Cut(rest, "/")
		if name == groupIndex {
			continue
		}
		if groups[topicID] == nil {
			groups[topicID] = map[string]*meta.Group{}
		}
		if groups[topicID][name] == nil {
			groups[topicID][name] = meta.NewGroup(0)
		}
		if err := groups[topicID][name].Apply(key, toEtcdValue(kv)); err != nil {
			return nil, fmt.Errorf("etcd key %q: %w", kv.Key, err)
		}
	}
	return groups, nil
}

// snapshotPuts returns the operations that write the snapshot into an empty prefix.
func (k etcdKeys) snapshotPuts(s meta.Snapshot, restoredAt int64) (ops []clientv3.Op) {
	for id, broker := range s.Brokers {
		ops = append(ops, Put(k.broker(id), broker))
	}
	for topicID, order := range s.Deleted {
		ops = append(ops, Put(k.topicDeletion(topicID), order))
	}
	for _, topic := range s.Topics {
		ops = append(ops, Put(k.topic(topic.Name), topic.Topic))
		for index, p := range topic.Placement {
			ops = append(ops, Put(k.partition(meta.PartitionKey{TopicID: topic.ID, Index: index}), p.RestoredPartition(restoredAt)))
		}
		for _, q := range topic.Queues {
			ops = append(ops, Put(k.queues(topic.ID)+q.Name, q.Queue), Put(k.partition(q.LogKey(topic.ID)), q.Log.Partition()))
		}
		for name, offsets := range topic.Groups {
			var start meta.GroupStart
			for index, offset := range offsets {
				start.Starts = append(start.Starts, meta.StartOffset{Offset: offset, Epoch: topic.Placement[index].Epoch})
				if times := topic.LastCommits[name]; index < len(times) {
					start.Starts[index].CommittedAt = times[index]
				}
			}
			ops = append(ops, Put(k.group(meta.GroupKey{TopicID: topic.ID, Name: name})+meta.GroupStartKey, start), Put(k.groupIndex(topic.ID)+name, struct{}{}))
		}
	}
	return ops
}
