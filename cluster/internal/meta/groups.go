package meta

// GroupKey identifies a group. It uses the topic's id, so it never matches a group of a later
// topic with the same name.
type GroupKey struct{ TopicID, Name string }

// GroupStart says at which offset a group begins in each partition. It is stored under one key,
// so that creating or resetting a group is atomic for any number of partitions.
type GroupStart struct {
	Starts []StartOffset `json:"starts"`

	// CreateRevision is the key's create revision, which distinguishes the group from a
	// deleted one of the same name. It is 0 if the group does not exist.
	CreateRevision int64 `json:"-"`
	Revision       int64 `json:"-"`
}

// StartOffset is the offset that a group was given in a partition when it was created or last
// reset. Resets counts how often that offset has been set.
type StartOffset struct {
	Offset int64 `json:"offset"`
	Epoch  int32 `json:"leader_epoch,omitzero"`
	Resets int64 `json:"resets,omitzero"`
	// DeletesFrom is as in EpochPosition.
	DeletesFrom int64 `json:"deletes_from,omitzero"`
	// CommittedAt is the Claim.CommittedAt of an imported group, which has no claims at first.
	CommittedAt int64 `json:"committed_at,omitzero"`
}

// Partition returns a partition's StartOffset. A partition that was added to the topic later
// starts at offset 0.
func (c GroupStart) Partition(partition int) StartOffset {
	if partition >= len(c.Starts) {
		return StartOffset{}
	}
	return c.Starts[partition]
}

// Member records which client process is using a member name. Like the member's claims, it
// remains after the LiveMember record has expired.
type Member struct {
	// Session is a random number that changes whenever another process takes over the name.
	Session int64 `json:"session"`
	// Turn is the partition that the member's next poll reads first.
	Turn int `json:"turn,omitzero"`

	Revision int64 `json:"-"`
}

// LiveMember marks a member as alive. etcd deletes it when the member's etcd lease expires.
type LiveMember struct {
	// TimeoutMS is the session timeout that the member asked for.
	TimeoutMS int64 `json:"session_timeout_ms"`
	// GrantedMS is the length of the member's etcd lease, if etcd made that longer than TimeoutMS.
	GrantedMS int64 `json:"granted_ms,omitzero"`

	Lease    Registration `json:"-"`
	Revision int64        `json:"-"`
}

// Claim records the member that last claimed a partition, and the group's committed offset in
// that partition.
type Claim struct {
	Member string `json:"member"`
	// Number increases each time that Member changes.
	Number int64 `json:"number"`
	// Released means that Member has given the partition up, so another member may claim it.
	Released bool `json:"released,omitzero"`
	// Offset is the committed offset, and Epoch is the leader epoch in which it was read. They
	// are valid only while Resets equals the Resets of the partition's StartOffset.
	Offset int64 `json:"offset"`
	Epoch  int32 `json:"leader_epoch"`
	Resets int64 `json:"resets,omitzero"`
	// DeletesFrom is as in EpochPosition, and is committed together with Offset.
	DeletesFrom int64 `json:"deletes_from,omitzero"`
	// CommittedAt is when a member last committed an offset, in epoch milliseconds, or 0. A reset leaves it
	// as it is. A Level1 broker ignores it, and drops it when it writes the claim.
	CommittedAt int64 `json:"committed_at,omitzero"`

	Revision int64 `json:"-"`
}

// Group is all of a group's records as they stood at one revision.
type Group struct {
	Revision int64
	Start    GroupStart
	Members  map[string]Member
	Live     map[string]LiveMember
	Claims   map[int]Claim
}

// Exists reports whether the group had been created, and not deleted, at g.Revision.
func (g *Group) Exists() bool { return g.Start.CreateRevision != 0 }

// NewGroup returns a Group that has no records yet.
func NewGroup(revision int64) *Group {
	return &Group{Revision: revision, Members: map[string]Member{}, Live: map[string]LiveMember{}, Claims: map[int]Claim{}}
}
