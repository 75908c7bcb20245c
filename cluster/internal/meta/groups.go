package meta

// GroupKey names a group for good, whatever becomes of its topic's name.
type GroupKey struct{ TopicID, Name string }

// GroupStart says where a group begins in each partition. It is one record, so
// that founding or resetting a group is atomic for any number of partitions.
type GroupStart struct {
	Starts []StartOffset `json:"starts"`

	// CreateRevision is the key's create revision, which tells the group from an
	// earlier one of its name. It is 0 if there is no such group.
	CreateRevision int64 `json:"-"`
	Revision       int64 `json:"-"`
}

// StartOffset is where a group begins in a partition, as of its latest reset.
type StartOffset struct {
	Offset int64 `json:"offset"`
	Epoch  int32 `json:"leader_epoch,omitzero"`
	Resets int64 `json:"resets,omitzero"`
}

// Partition returns a partition's Start. One added later starts at its beginning.
func (c GroupStart) Partition(partition int) StartOffset {
	if partition >= len(c.Starts) {
		return StartOffset{}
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

// LiveMember is a live member's record, which ends with its lease.
type LiveMember struct {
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
	Start    GroupStart
	Members  map[string]Member
	Live     map[string]LiveMember
	Claims   map[int]Claim
}

// Exists reports whether the group had been founded and not deleted.
func (g *Group) Exists() bool { return g.Start.CreateRevision != 0 }

// NewGroup returns a Group that has no records yet.
func NewGroup(revision int64) *Group {
	return &Group{Revision: revision, Members: map[string]Member{}, Live: map[string]LiveMember{}, Claims: map[int]Claim{}}
}
