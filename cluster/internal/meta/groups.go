package meta

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// The keys under <prefix>/groups/<topic id>/<group>/. Waiting polls watch the
// roster, which commits never touch.
const (
	groupRoster  = "roster/"
	groupCharter = groupRoster + "charter" // Charter
	groupLive    = groupRoster + "live/"   // <member>: Presence, on the member's lease
	groupMembers = "members/"              // <member>: Member
	groupClaims  = "claims/"               // <partition>: Claim

	// groupIndex, which is no valid name, stands beside a topic's groups and
	// has an empty record for each.
	groupIndex = "_index"
)

// GroupKey names a group for good, whatever becomes of its topic's name.
type GroupKey struct{ TopicID, Name string }

func (k keys) group(key GroupKey) string { return k.groups() + key.TopicID + "/" + key.Name + "/" }

func (k keys) groupIndex(topicID string) string { return k.group(GroupKey{topicID, groupIndex}) }

// Charter says where a group begins in each partition. It is one record, so
// that founding or resetting a group is atomic for any number of partitions.
type Charter struct {
	Starts []Start `json:"starts"`

	// Founded is the key's create revision, which tells the group from an
	// earlier one of its name. It is 0 if there is no such group.
	Founded  int64 `json:"-"`
	Revision int64 `json:"-"`
}

// Start is where a group begins in a partition, as of its latest reset.
type Start struct {
	Offset int64 `json:"offset"`
	Epoch  int32 `json:"leader_epoch,omitzero"`
	Resets int64 `json:"resets,omitzero"`
}

// Start returns a partition's Start. One added later starts at its beginning.
func (c Charter) Start(partition int) Start {
	if partition >= len(c.Starts) {
		return Start{}
	}
	return c.Starts[partition]
}

// Member says which process has a member's name. It outlives the Presence, as
// the member's claims do.
type Member struct {
	// Session is drawn anew whenever a process takes the name over.
	Session int64 `json:"session"`
	// Turn is the partition that the member's next reply serves first.
	Turn int `json:"turn,omitzero"`

	Revision int64 `json:"-"`
}

// Presence is a live member's record, which ends with its lease.
type Presence struct {
	TimeoutMS int64 `json:"session_timeout_ms"`

	Lease    Registration `json:"-"`
	Revision int64        `json:"-"`
}

// Claim holds a partition's latest owner and its committed offset.
type Claim struct {
	Member string `json:"member"`
	// Number rises with each change of Member.
	Number int64 `json:"number"`
	// Released lets others claim the partition while Member is live.
	Released bool `json:"released,omitzero"`
	// Offset was read in Epoch. It counts while Resets equals that of the
	// partition's Start.
	Offset int64 `json:"offset"`
	Epoch  int32 `json:"leader_epoch"`
	Resets int64 `json:"resets,omitzero"`

	Revision int64 `json:"-"`
}

// Group is all of a group's records as they stood at one revision.
type Group struct {
	Revision int64
	Charter  Charter
	Members  map[string]Member
	Live     map[string]Presence
	Claims   map[int]Claim
}

// Exists reports whether the group had been founded and not deleted.
func (g *Group) Exists() bool { return g.Charter.Founded != 0 }

// Group reads a group straight from etcd.
func (c *Client) Group(ctx context.Context, key GroupKey) (*Group, error) {
	return c.changeGroup(ctx, key, nil, nil)
}

// changeGroup runs a transaction, which also reads the group that it leaves.
func (c *Client) changeGroup(ctx context.Context, key GroupKey, compare []clientv3.Cmp, ops []clientv3.Op) (*Group, error) {
	reply, err := c.Txn(ctx, compare, append(ops, c.readGroup(key))...)
	if err != nil {
		return nil, err
	}
	return c.groupIn(key, reply)
}

func (c *Client) readGroup(key GroupKey) clientv3.Op {
	return clientv3.OpGet(c.keys.group(key), clientv3.WithPrefix())
}

// groupIn decodes the reply to a transaction that ends with readGroup.
func (c *Client) groupIn(key GroupKey, reply *clientv3.TxnResponse) (*Group, error) {
	prefix := c.keys.group(key)
	g := &Group{Revision: reply.Header.Revision, Members: map[string]Member{}, Live: map[string]Presence{}, Claims: map[int]Claim{}}
	for _, kv := range reply.Responses[len(reply.Responses)-1].GetResponseRange().Kvs {
		if err := g.apply(string(kv.Key[len(prefix):]), kv); err != nil {
			return nil, fmt.Errorf("etcd key %q: %w", kv.Key, err)
		}
	}
	return g, nil
}

// apply takes in one key, given without the group's prefix. Kinds that it does
// not know are passed over.
func (g *Group) apply(key string, kv *mvccpb.KeyValue) error {
	if key == groupCharter {
		g.Charter = Charter{Founded: kv.CreateRevision, Revision: kv.ModRevision}
		return json.Unmarshal(kv.Value, &g.Charter)
	}
	switch cut := strings.LastIndexByte(key, '/') + 1; key[:cut] {
	case groupLive:
		return set(g.Live, key[cut:], kv, func(p *Presence) { p.Lease, p.Revision = Registration(kv.Lease), kv.ModRevision })
	case groupMembers:
		return set(g.Members, key[cut:], kv, func(m *Member) { m.Revision = kv.ModRevision })
	case groupClaims:
		return setByID(g.Claims, key[cut:], kv, func(c *Claim) { c.Revision = kv.ModRevision })
	}
	return nil
}

// AwaitRoster returns nil once a group's charter, or the presence of one of
// its members, has been written or deleted after the revision.
func (c *Client) AwaitRoster(ctx context.Context, key GroupKey, revision int64) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	for reply := range c.etcd.Watch(ctx, c.keys.group(key)+groupRoster, clientv3.WithPrefix(), clientv3.WithRev(revision+1)) {
		if err := reply.Err(); err != nil || len(reply.Events) > 0 {
			return err
		}
	}
	return errors.New("the watch ended")
}

// GroupNames returns those of a topic's groups whose names follow after, in order.
func (c *Client) GroupNames(ctx context.Context, topicID, after string) (names []string, err error) {
	index := c.keys.groupIndex(topicID)
	reply, err := c.Txn(ctx, nil, clientv3.OpGet(index+after+"\x00", clientv3.WithRange(clientv3.GetPrefixRangeEnd(index)), clientv3.WithKeysOnly()))
	if err != nil {
		return nil, err
	}
	for _, kv := range reply.Responses[0].GetResponseRange().Kvs {
		names = append(names, string(kv.Key[len(index):]))
	}
	return names, nil
}

// CountGroups returns how many groups a topic has.
func (c *Client) CountGroups(ctx context.Context, topicID string) (int64, error) {
	reply, err := c.Txn(ctx, nil, clientv3.OpGet(c.keys.groupIndex(topicID), clientv3.WithPrefix(), clientv3.WithCountOnly()))
	if err != nil {
		return 0, err
	}
	return reply.Responses[0].GetResponseRange().Count, nil
}
