package meta

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Snapshot is the part of the metadata that means the same in any etcd. It has
// nothing that lives on a lease or holds a revision: no leaders, no group
// members or claims. Nor has it the peer secret.
type Snapshot struct {
	ClusterID string         `json:"cluster_id"`
	Brokers   map[int]Broker `json:"brokers"`
	Topics    []SavedTopic   `json:"topics"`
	// Deleted is keyed by topic id.
	Deleted map[string]Deletion `json:"deleted_topics"`
}

// SavedTopic is a topic with all that is kept under its id.
type SavedTopic struct {
	Topic
	// Placement is by partition.
	Placement []Placement `json:"placement"`
	// Groups has each group's committed offsets, by partition.
	Groups map[string][]int64 `json:"groups"`
}

// Placement is a Partition without its leader.
type Placement struct {
	Replicas []int  `json:"replicas"`
	ISR      []int  `json:"isr"`
	Epoch    int32  `json:"leader_epoch"`
	Losses   []Loss `json:"losses,omitempty"`
	Target   []int  `json:"target,omitempty"`
	Adding   []int  `json:"adding,omitempty"`
	Dropped  []int  `json:"dropped,omitempty"`
}

func (p Partition) placement() Placement {
	return Placement{Replicas: p.Replicas, ISR: p.ISR, Epoch: p.Epoch, Losses: p.Losses, Target: p.Target, Adding: p.Adding, Dropped: p.Dropped}
}

// Origin returns the replicas that the partition had when it was last at rest.
func (p Placement) Origin() []int { return p.partition().Origin() }

func (p Placement) partition() Partition {
	return Partition{Replicas: p.Replicas, ISR: p.ISR, Epoch: p.Epoch, Losses: p.Losses, Target: p.Target, Adding: p.Adding, Dropped: p.Dropped}
}

// Snapshot reads the metadata as it stands at one revision.
func (c *Client) Snapshot(ctx context.Context) (Snapshot, error) {
	cluster, err := c.Cluster(ctx, false)
	if err != nil {
		return Snapshot{}, err
	} else if cluster.ID == "" {
		return Snapshot{}, fmt.Errorf("etcd holds no cluster under %q; check --etcd-prefix", c.keys)
	}
	reply, err := c.Txn(ctx, when(Unchanged(c.keys.restore(), 0)),
		clientv3.OpGet(c.keys.state(), clientv3.WithPrefix()), clientv3.OpGet(c.keys.groups(), clientv3.WithPrefix()))
	if errors.Is(err, ErrConflict) {
		return Snapshot{}, fmt.Errorf("etcd holds an import under %q that the brokers have not taken up yet", c.keys)
	} else if err != nil {
		return Snapshot{}, err
	}
	state := edit(&View{})
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		if err := state.apply(string(kv.Key[len(c.keys.state()):]), kv); err != nil {
			return Snapshot{}, err
		}
	}
	groups, err := c.decodeGroups(reply.Responses[1].GetResponseRange().Kvs)
	if err != nil {
		return Snapshot{}, err
	}
	view := state.next
	s := Snapshot{ClusterID: cluster.ID, Brokers: view.Brokers, Deleted: view.Deleted}
	for _, name := range slices.Sorted(maps.Keys(view.Topics)) {
		s.Topics = append(s.Topics, view.save(view.Topics[name], groups[view.Topics[name].ID]))
	}
	return s, nil
}

// decodeGroups returns groups by topic id, then name.
func (c *Client) decodeGroups(kvs []*mvccpb.KeyValue) (map[string]map[string]*Group, error) {
	groups := map[string]map[string]*Group{}
	for _, kv := range kvs {
		topicID, rest, _ := strings.Cut(string(kv.Key[len(c.keys.groups()):]), "/")
		name, key, _ := strings.Cut(rest, "/")
		if name == groupIndex {
			continue
		}
		if groups[topicID] == nil {
			groups[topicID] = map[string]*Group{}
		}
		if groups[topicID][name] == nil {
			groups[topicID][name] = &Group{Members: map[string]Member{}, Live: map[string]Presence{}, Claims: map[int]Claim{}}
		}
		if err := groups[topicID][name].apply(key, kv); err != nil {
			return nil, fmt.Errorf("etcd key %q: %w", kv.Key, err)
		}
	}
	return groups, nil
}

func (v *View) save(topic Topic, groups map[string]*Group) SavedTopic {
	saved := SavedTopic{Topic: topic, Groups: map[string][]int64{}}
	for index := range topic.Partitions {
		p := v.Partition(PartitionKey{topic.ID, index})
		saved.Placement = append(saved.Placement, p.placement())
		for name, g := range groups {
			at := g.Charter.Start(index)
			if claim, claimed := g.Claims[index]; claimed && claim.Resets == at.Resets {
				at.Offset, at.Epoch = claim.Offset, claim.Epoch
			}
			saved.Groups[name] = append(saved.Groups[name], p.Surviving(at.Offset, at.Epoch))
		}
	}
	return saved
}

// puts returns the writes that make s the metadata of an empty prefix.
func (k keys) puts(s Snapshot) (ops []clientv3.Op) {
	for id, broker := range s.Brokers {
		ops = append(ops, Put(k.broker(id), broker))
	}
	for topicID, order := range s.Deleted {
		ops = append(ops, Put(k.deleted(topicID), order))
	}
	for _, topic := range s.Topics {
		ops = append(ops, Put(k.topic(topic.Name), topic.Topic))
		for index, p := range topic.Placement {
			ops = append(ops, Put(k.partition(PartitionKey{topic.ID, index}), p.partition()))
		}
		for name, offsets := range topic.Groups {
			var charter Charter
			for index, offset := range offsets {
				charter.Starts = append(charter.Starts, Start{Offset: offset, Epoch: topic.Placement[index].Epoch})
			}
			ops = append(ops, Put(k.group(GroupKey{topic.ID, name})+groupCharter, charter), Put(k.groupIndex(topic.ID)+name, struct{}{}))
		}
	}
	return ops
}
